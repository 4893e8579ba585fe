FROM python:3.15-slim AS build
WORKDIR /src
COPY setup.cfg pyproject.toml ./
COPY bridge bridge
RUN python -m venv /opt/bridge \
    && /opt/bridge/bin/pip install --no-cache-dir '.[postgres,otel]' \
    && /opt/bridge/bin/pip uninstall --yes pip setuptools

FROM python:3.15-slim
COPY --from=build /opt/bridge /opt/bridge
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin bridge \
    && install --directory --owner bridge --group bridge /data

# Mount the configuration at /data/bridge.yaml. The database goes beside it, unless the file names another.
ENV PATH=/opt/bridge/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BRIDGE_CONFIG=/data/bridge.yaml \
    BRIDGE_LISTEN=0.0.0.0:8080
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080

HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD no_proxy='*' python -c "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=4)" \
    "http://127.0.0.1:${BRIDGE_LISTEN##*:}/healthz"

ENTRYPOINT ["mcp-bridge"]
CMD ["serve"]
