"""Redaction, and the limit on the size of a result."""

import base64
import json

import jsonschema
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bridge.config.redaction import RedactSettings
from bridge.protocol.redaction import MARK, Redactor
from tests.support.clients import IO, LATEST, STATELESS
from tests.support.deployment import Deployment

CARD = "4111111111111111"
REDACTOR = Redactor(["api_key", "ssn", "密码"], [r"\b\d{16}\b", r"\S+@\S+\.test"])
PERSON = {"type": "object", "properties": {"ssn": {"type": "integer"}}, "required": ["ssn"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": [{"apiKey": {"x": 1}}], "SSN": 5}', '{"a":[{"apiKey":"#"}],"SSN":"#"}'),
        ('{"\\u0073sn": 1, "card": "\\u0034111111111111111"}', '{"ssn":"#","card":"#"}'),
        (f"[{CARD}, 1.10, 1e400, 123456789012345678901234567890]", '["#",1.10,1e400,123456789012345678901234567890]'),
        ('{"body": "{\\"ssn\\": 5}"}', '{"body":"{\\"ssn\\":\\"#\\"}"}'),
        ('{"a@b.test": 1, "c@d.test": 2}', '{"#":1,"# 1":2}'),
        (f'{{"a": "{CARD}", "a": 1}}', '{"a":1}'),
        ('{ "lessn": 1.50,\n  "ssn_count": 2 }', '{ "lessn": 1.50,\n  "ssn_count": 2 }'),
        ('{"user.ssn": 1}', '{"user.ssn":"#"}'),
        ("GET /?ssn=123&page=2", "GET /?ssn=#&page=2"),
        ("X-API-Key: abc def\nnext", "X-API-Key: #\nnext"),
        ("**SSN**: 123", "**SSN**: #"),
        ("got {'ssn': {'a': '}'}, 'n': 1}", "got {'ssn': #, 'n': 1}"),
        ('{"ssn": 1}\n{"\\u5bc6\\u7801": "2"}\n', '{"ssn":"#"}\n{"密码":"#"}\n'),
        ('cut short: {"ssn": "12', 'cut short: {"ssn": "#'),
        ("{'ssn' => '12', :ssn => 3 }\n[ssn] => 4", "{'ssn' => '#', :ssn => # }\n[ssn] => #"),
        ("**SSN:** 123", "**SSN:** #"),
        ("ssn:\n  area: 1\n\n  serial: 2\nname: a", "ssn:\n  #\nname: a"),
        ("- api_key: |\n    one\n    two\n  name: a\n- name: b", "- api_key: #\n  name: a\n- name: b"),
        ("a:\n  ssn:\n  - 1\n  - 2\n  b: 3", "a:\n  ssn:\n  #\n  b: 3"),
        ("ssn: 1\rssn: 2\r", "ssn: #\rssn: #\r"),
        ("a,ssn\n1,2,\nnote\n3,4\n\nssn,b\n5,6", "a,ssn\n1,#,\nnote\n3,#\n\nssn,#\n#,#"),
        ("bad ssn: 1\n  at line 2", "bad ssn: #\n  at line 2"),
        ("<ssn>\n<area>1</area><n>2</n></ssn><ssn a='b'/><b>3</b>", "<ssn>#</ssn><ssn a='b'/><b>3</b>"),
        ('name,SSN,n\r\n"a,\nb","1,""2",3\r\n\r\nc,4,5,6\r\n', 'name,SSN,n\r\n"a,\nb",#,3\r\n\r\nc,#,5,6\r\n'),
        ("\ufeff密码;n;user.ssn\n1;2;3", "\ufeff密码;n;user.ssn\n#;2;#"),
        ("People\nn\tapi key\n1\t2\nTotal", "People\nn\tapi key\n1\t#\nTotal"),
        ("| n | SSN |\n|---|---|\n| a\\|b | 1 |\n\na|b|c", "| n | SSN |\n|---|---|\n| a\\|b |#|\n\na|b|c"),
        ("Give name, ssn, age\nor else, leave", "Give name, ssn, age\nor else, leave"),
        ('cut short: {"ssn": [1, 2', 'cut short: {"ssn": #'),
        ("<p:ssn kind='a'>123</p:ssn> ok", "<p:ssn kind='a'>#</p:ssn> ok"),
        (f"卡号{CARD}，用户密码：abc", "卡号#，用户密码：#"),
    ],
)
def test_text_is_redacted_in_each_usual_form(text, expected):
    assert REDACTOR.text(text) == expected.replace("#", MARK)


@pytest.mark.parametrize(
    "rules",
    [{"fields": [name]} for name in ("user.ssn", "*_key", "ssn，pin", "_")] + [{"patterns": ["(?<=a)b"]}],
    ids=str,
)
def test_a_rule_that_could_hide_nothing_is_refused(rules):
    with pytest.raises(ValueError, match=r"not one field's name|RE2 syntax"):
        RedactSettings(**rules)


_holding_a_secret = st.recursive(
    st.sampled_from([{"ssn": "s3cret"}, {"API-KEY": ["s3cret"]}, "mail s3cret@x.test now"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.text()).map(list),
        st.builds(lambda name, it: {name: it}, st.text(), inner),
        inner.map(json.dumps),
    ),
    max_leaves=6,
)


@given(_holding_a_secret)
def test_no_nesting_or_quoting_lets_a_secret_through_or_breaks_the_json(value):
    hidden = REDACTOR.text(json.dumps(value))
    assert "s3cret" not in hidden
    json.loads(hidden)


_PIECES = ["ssn", "API key", ": ", "=", "7", "42", "x", "\n", "\v", " ", "{", "[", '"', "\\u0037", "]", "}", "é", ","]
_texts = st.lists(st.sampled_from(_PIECES), max_size=6).map("".join)
_values = st.recursive(
    _texts | st.integers(0, 99) | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(_texts, inner),
    max_leaves=8,
)


@given(_values, st.lists(st.sampled_from([r"^7", r"42$", r"\Ax\z", r"\bx\b", r"(?i)É", r"7*", r"\Q[7"]), max_size=3))
@example('{"\\u0073sn":"x"}', [])
@example("ssn=x", [])
@example(["x", "42"], [r"42$"])
def test_the_quick_screen_passes_nothing_that_the_full_search_would_hide(value, patterns):
    screened, thorough = Redactor(["ssn", "api_key"], patterns), Redactor(["ssn", "api_key"], patterns)
    thorough._screen = lambda _: None
    assert screened.value(value) == thorough.value(value)


def test_patterns_too_large_to_screen_together_are_still_hidden():
    patterns = [rf"{letter}\pL{{300}}" for letter in "abc"]
    redactor = Redactor([], patterns)
    assert redactor._screen(b"plain") is None
    assert redactor.value(["plain", "b" + "é" * 300]) == ["plain", MARK]


def test_resources_and_prompts_are_redacted_and_binary_data_is_left_alone():
    def blob(text, media_type):
        return {"uri": "x://a", "mimeType": media_type, "blob": base64.b64encode(text.encode()).decode()}

    contents = [{"uri": "x://a", "text": CARD}, blob(CARD, "text/csv"), blob(CARD, "image/png")]
    assert REDACTOR.result({"contents": contents}) == {
        "contents": [{"uri": "x://a", "text": MARK}, blob(MARK, "text/csv"), blob(CARD, "image/png")]
    }
    message = {"role": "user", "content": {"type": "resource", "resource": contents[0]}}
    assert CARD not in json.dumps(REDACTOR.result({"description": CARD, "messages": [message]}))
    assert contents[0]["text"] == CARD


@pytest.fixture(scope="module")
async def site(tmp_path_factory, backend):
    def one(name, **settings):
        tools = {"reply": {"name": name, **settings}}
        return name, backend.config(tools=tools, redact={"fields": ["ssn"]})

    backends = [
        one("reply", redact={"fields": ["pin"]}),
        one("person", output_schema=PERSON),
        one("short", max_result_bytes=300),
        one("short_person", max_result_bytes=300, output_schema=PERSON),
    ]
    settings = {"redis": None, "redact": {"patterns": [r"\d{16}"]}, "backends": dict(backends)}
    async with Deployment(tmp_path_factory.mktemp("site"), **settings) as site:
        await site.start()
        yield site


@pytest.fixture
async def stateless(site, connect):
    return await connect(site, STATELESS)


@pytest.mark.parametrize("padding", [0, 20_000])
async def test_the_rules_of_all_three_levels_hold_in_text_and_structured_content(client, padding):
    body = f'{{"ssn": 1, "pin": 2, "card": "{CARD}", "price": 1.10, "pad": "{"x" * padding}"}}'
    reply = await client.call("reply", {"body": body})
    expected = {"ssn": MARK, "pin": MARK, "card": MARK, "price": 1.1, "pad": "x" * padding}
    assert reply.data == reply.result.get("structuredContent", expected) == expected
    assert '"price":1.10' in reply.text


async def test_an_error_is_redacted_before_it_is_cut(stateless):
    reply = await stateless.call("reply", {"status": 400, "body": json.dumps({"error": "bad", "ssn": "s3cret"})})
    assert "bad" in reply.failure
    assert "s3cret" not in reply.failure
    for shift in ("", "x" * 8):
        arguments = {"status": 400, "body": shift + f"{CARD} " * 200, "content_type": "text/plain"}
        assert "411" not in (await stateless.call("reply", arguments)).failure


async def test_progress_and_log_messages_are_redacted(site, connect):
    events = [("progress", {"progress": 1, "message": f"at {CARD}"}), ("log", "ssn=s3cret"), ("result", {"ssn": 1})]
    body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    client = await connect(site, LATEST)
    meta = {"progressToken": CARD, f"{IO}logLevel": "info"}
    reply = await client.call("reply", {"body": body, "content_type": "text/event-stream"}, meta=meta)
    assert reply.data == {"ssn": MARK}
    assert (await client.receive())["params"] == {"progressToken": CARD, "progress": 1, "message": f"at {MARK}"}
    assert (await client.receive())["params"]["data"] == f"ssn={MARK}"


async def test_a_redacted_result_fits_the_schema_that_clients_are_given(stateless):
    (tool,) = (it for it in (await stateless.request("tools/list")).result["tools"] if it["name"] == "person")
    result = (await stateless.call("person", {"body": '{"ssn": 1}'})).result
    assert result["structuredContent"] == {"ssn": MARK}
    jsonschema.validate(result["structuredContent"], tool["outputSchema"])


@pytest.mark.parametrize("filler", ["123456789012", '"文本"', f'"{CARD}"'])
async def test_a_long_result_is_cut_and_says_so(stateless, filler):
    reply = await stateless.call("short", {"body": f'{{"rows": [{",".join([filler] * 100)}]}}'})
    kept, mark = reply.text.split("\n")
    assert mark.startswith("[truncated: the result has ")
    assert 150 < len(kept.encode()) < len(reply.text.encode()) <= 300
    assert not kept[-1].isdigit()
    assert "411" not in kept
    assert "structuredContent" not in reply.result


async def test_a_result_at_the_limit_is_whole_and_a_cut_one_is_no_success_under_a_schema(stateless):
    whole = json.dumps({"a": "x" * 291})
    assert len(whole) == 300
    assert (await stateless.call("short", {"body": whole})).result["structuredContent"] == json.loads(whole)
    assert "[truncated" in (await stateless.call("short_person", {"body": json.dumps({"a": "x" * 292})})).failure
