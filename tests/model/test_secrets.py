"""Which texts lose a secret, and which stay as they are."""

import base64
import json
import random
import re
import textwrap

import pytest

from spanreel.model.redactor import Redactor
from spanreel.model.secrets import RULES

redactor = Redactor()
personal = Redactor(email=True, phone=True)
MASK = "[REDACTED:sensitive_key]"


def body(length, alphabet="aB3dE6gH9"):
    return (alphabet * length)[:length]


def hexes(length):
    return body(length, "0a1b2c3d")


PEM_START, PEM_END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))

# The rule, what stands before the secret, the secret, and what follows it.
SHAPES = [
    ("private_key", "", f"{PEM_START}\n{body(64)}\n{body(9)}==\n{PEM_END}", ""),
    ("private_key", "", f"{PEM_START}\r\nProc-Type: 4,ENCRYPTED\r\n\r\n{body(64)}\r\n{PEM_END}", ""),
    ("private_key", "", f"{PEM_START}\n{body(64)}\n{body(30)}", ""),
    ("private_key", "", "AGE-SECRET-" + "KEY-1" + body(58).upper(), ""),
    ("anthropic_key", "", "sk-" + "ant-api03-" + body(90), ""),
    ("openrouter_key", "", "sk-" + "or-v1-" + hexes(64), ""),
    ("langfuse_key", "", "sk-" + "lf-" + hexes(36), ""),
    ("openai_key", "", "sk-" + body(48), ""),
    ("openai_key", "", "sk-" + "proj-" + body(40) + "_-" + body(40), ""),
    ("google_key", "", "AI" + "za" + body(35), ""),
    ("google_token", "", "ya" + "29." + body(60), ""),
    ("huggingface_token", "", "hf" + "_" + body(34), ""),
    ("groq_key", "", "gsk" + "_" + body(52), ""),
    ("xai_key", "", "xai" + "-" + body(80), ""),
    ("perplexity_key", "", "pplx" + "-" + body(48), ""),
    ("replicate_token", "", "r8" + "_" + body(37), ""),
    ("cerebras_key", "", "csk" + "-" + hexes(48), ""),
    ("nvidia_key", "", "nvapi" + "-" + body(64), ""),
    ("together_key", "", "tgp" + "_v1_" + body(43), ""),
    ("pinecone_key", "", "pcsk" + "_" + body(60), ""),
    ("tavily_key", "", "tvly" + "-dev-" + body(32), ""),
    ("langsmith_key", "", "lsv2" + "_pt_" + hexes(32) + "_" + hexes(10), ""),
    ("fireworks_key", "", "fw" + "_" + body(24), ""),
    ("voyage_key", "", "pa" + "-" + body(43), ""),
    ("jina_key", "", "jina" + "_" + body(60), ""),
    ("elevenlabs_key", "", "sk" + "_" + hexes(48), ""),
    ("firecrawl_key", "", "fc" + "-" + hexes(32), ""),
    ("e2b_key", "", "e2b" + "_" + hexes(40), ""),
    ("sentry_token", "", "sntry" + "s_" + body(80), ""),
    ("doppler_token", "", "dp" + ".st.dev." + body(44), ""),
    ("planetscale_token", "", "pscale" + "_tkn_" + body(43), ""),
    ("tailscale_key", "", "tskey" + "-auth-" + body(12) + "-" + body(32), ""),
    ("postman_key", "", "PM" + "AK-" + hexes(24) + "-" + hexes(34), ""),
    ("resend_key", "", "re" + "_" + body(8) + "_" + body(24), ""),
    ("mailgun_key", "", "key" + "-" + hexes(32), ""),
    ("brevo_key", "", "xkey" + "sib-" + hexes(64) + "-" + body(16), ""),
    ("hubspot_token", "", "pat" + "-na1-" + "-".join(map(hexes, (8, 4, 4, 4, 12))), ""),
    ("meta_token", "", "EA" + "A" + body(150), ""),
    ("private_key", "client-key-data: ", body(200), ""),
    ("command_password", "mysql -h db -u root -p", "swordfish", " shop"),
    ("command_password", "sshpass -p '", "swordfish", "' ssh host"),
    ("command_password", "docker login -u ann -p ", "swordfish", " --quiet"),
    ("command_password", "redis-cli -h cache -a ", "swordfish", " ping"),
    ("netrc_password", "machine example.com\n  login ann\n  password ", "swordfish", " "),
    ("sql_password", "CREATE USER ann WITH PASSWORD '", "swordfish", "';"),
    ("sql_password", "create user ann identified by '", "swordfish", "';"),
    ("basic_auth", "get(url, auth=('ann', '", "swordfish", "'))"),
    ("url_password", "git clone https://", hexes(40), "@example.com/a/b"),
    ("url_password", "?next=%2Fa%3Fapi_key%3D", body(32), "%26b"),
    ("aws_access_key", "", "AK" + "IA" + body(16).upper(), ""),
    ("aws_bedrock_key", "", "ABSK" + "QmVkcm9j" + body(100), ""),
    ("azure_secret", "", "abc8" + "Q~" + body(34), ""),
    ("digitalocean_token", "", "dop" + "_v1_" + hexes(64), ""),
    ("databricks_token", "", "da" + "pi" + hexes(32), ""),
    ("vault_token", "", "hvs" + "." + body(90), ""),
    ("supabase_key", "", "sbp" + "_" + hexes(40), ""),
    ("grafana_token", "", "glsa" + "_" + body(41), ""),
    ("github_token", "", "ghp" + "_" + body(36), ""),
    ("github_token", "", "github" + "_pat_" + body(22) + "_" + body(59), ""),
    ("gitlab_token", "", "glpat" + "-" + body(20), ""),
    ("atlassian_token", "", "ATA" + "TT3" + body(180), ""),
    ("npm_token", "", "npm" + "_" + body(36), ""),
    ("pypi_token", "", "pypi" + "-AgEI" + body(80), ""),
    ("docker_token", "", "dckr" + "_pat_" + body(27), ""),
    ("slack_token", "", "xox" + "b-1234567890-" + body(24), ""),
    ("slack_webhook", "https://hooks.slack" + ".com/services/", "T0000/B0000/" + body(24), ""),
    ("discord_webhook", "https://discord" + ".com/api/webhooks/1234/", body(68), ""),
    ("discord_token", "", "MT" + body(24) + "." + body(6) + "." + body(38), ""),
    ("telegram_token", "https://api.telegram.org/bot", "123456789:" + "AA" + body(33), "/getMe"),
    ("twilio_key", "", "S" + "K" + hexes(32), ""),
    ("sendgrid_key", "", "SG" + "." + body(22) + "." + body(43), ""),
    ("notion_token", "", "ntn" + "_" + body(46), ""),
    ("linear_key", "", "lin" + "_api_" + body(40), ""),
    ("stripe_key", "", "sk" + "_live_" + body(24), ""),
    ("square_token", "", "sq0" + "atp-" + body(22), ""),
    ("shopify_token", "", "shp" + "at_" + hexes(32), ""),
    ("braintree_token", "", "access_token" + "$production$" + hexes(16) + "$" + hexes(32), ""),
    ("card_number", "", "4111 1111 1111 1111", "."),
    ("card_number", "", "5555-5555-5555-4444", ", exp 12/29"),
    ("card_number", "my card is ", "4242424242424242", ""),
    ("card_number", "", "3782 822463 10005", ""),
    ("jwt", "", "ey" + "JhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0." + body(43), ""),
    ("bearer_token", "Authorization: Bearer ", body(20), ""),
    ("bearer_token", "Authorization: Bearer ", "letmein", ""),
    ("bearer_token", "use bearer ", body(20) + "==", "."),
    ("basic_auth", "Authorization: Basic ", base64.b64encode(b"ann:open sesame").decode(), ""),
    ("basic_auth", "authorization: basic ", "opensesame", ""),
    ("bearer_token", "-H 'Bearer ", "my-own-token", "'"),
    ("openai_key", "?next=%2Fa%3Fk%3D", "sk-" + body(48), ""),
    ("basic_auth", "curl -s -u ann:", "hunter2", " https://example.com"),
    ("url_password", "postgres://ann:", "p@ss:w0rd", "@db.example.com:5432/shop"),
    ("url_password", "redis://:", "swordfish", "@cache"),
    ("base64_secret", "echo ", base64.b64encode(b"DB_PASSWORD=swordfish\n").decode(), " | base64 -d"),
    ("url_signature", "https://example.com/f?a=1&sig=", body(30) + "%3D", "&b=2"),
]

ENCODERS = {
    "json": json.dumps,
    "repr": lambda text: repr([text + " '\""]),
    "json in json": lambda text: json.dumps({"a": json.dumps({"b": json.dumps([text])})}),
    "escaped slashes": lambda text: json.dumps([text]).replace("/", "\\/"),
    "html-safe json": lambda text: json.dumps([text]).replace("&", "\\u0026").replace("=", "\\u003d"),
    "quotes as numbers": lambda text: json.dumps([json.dumps([text])]).replace('\\"', "\\u0022"),
    "json that was cut off": lambda text: json.dumps({"a": text, "b": "more"})[:-4],
}


def test_every_rule_has_an_example():
    assert {rule.name for rule in RULES} == {shape[0] for shape in SHAPES}


@pytest.mark.parametrize(("rule", "before", "secret", "after"), SHAPES, ids=[shape[0] for shape in SHAPES])
def test_a_secret_goes_and_the_rest_stays_however_it_is_escaped(rule, before, secret, after):
    for frame in ("{}", "Grüße 🙂\n{}\nthanks  ", "see ({}) ok"):
        text, expected = (frame.format(before + each + after) for each in (secret, f"[REDACTED:{rule}]"))
        for encode in (str, *ENCODERS.values()):
            assert redactor.text(encode(text)) == encode(expected)
        assert redactor.text(expected) == expected


# Each has one secret, between « and ».
NAMED = [
    'api_key: str = "«swordfish»"',
    "const apiKey: string = '«swordfish»';",
    "os.getenv('DB_PASSWORD', '«swordfish»')",
    "ENV API_KEY «abc123def»",
    'setx MISTRAL_API_KEY "«swordfish»"',
    "Incorrect API key provided: «abc123def».",
    '{"password": "«hunter2»", "user": "ann"}',
    '{"user":"ann","apiKey":"«a \\"quoted\\" \\\\ key»"}',
    '{"client_secret" :\n  "«x»"}',
    '{"token": "«abc123»", "max_tokens": 5}',
    '{"headers": {"Authorization": ["«Custom abc»"], "Accept": ["a/b"]}}',
    '{"password": {"old": "«swordfish»"}}',
    '[{"name": "DB_PASSWORD", "value": "«swordfish»"}]',
    '{"key":"api_key","value":{"stringValue":"«swordfish»"}}',
    '["mysql", "--password", "«swordfish»", "shop"]',
    'Error 400: {"password": "«hunter2»"} was refused',
    "{'user': 'ann', 'password': '«it is \"me\"»'}",
    "{'password': \"«it's me»\"}",
    "Client(api_key='«swordfish»', timeout=3)",
    "Settings(password=SecretStr('«swordfish»'))",
    "[(b'x-api-key', b'«swordfish»'), (b'accept', b'a/b')]",
    'config["password"] = "«swordfish»"',
    'const apiKey = "«swordfish»";',
    "USER=ann\nDB_PASSWORD=«password»\nPORT=5432",
    "export AWS_SECRET_ACCESS_KEY=«wJal/K7MDENG+bPxRfiCY»\r\n",
    "AWS_SECRET_ACCESS_KEY=«/wJalrXUtnFEMI+K7MDENGbPxRfiCY»",
    'PGPASSWORD="«two words»" psql',
    "DB_PASSWORD=«p&ss;w(rd)»",
    "SECRET_KEY_BASE=«0a1b2c3d4e5f»",
    "DEPLOY_TOKEN=«swordfish»",
    '{"SecretString": "«swordfish»", "Name": "db"}',
    "GITHUB_TOKEN=«0a1b2c3d4e5f»",
    "aws_secret_access_key = «wJal/K7MDENG+bPxRfiCY»",
    "[db]\npassword = «swordfish»\n",
    "db:\n  user: ann\n  password: «swordfish»\n  port: 5432",
    "db:\n  password: «correct horse battery staple»\n  port: 5432",
    "db:\n  password: «my_secret_pw1» # changed today",
    "db:\n  password: «mysecretpassword»\n",
    "private_key: |\n  «line one\n  line two»\nport: 1",
    "env:\n  - name: API_KEY\n    value: «sw0rdfish»\n",
    "GET / HTTP/1.1\r\nX-Api-Key: «0a1b2c3d»\r\nHost: a",
    "Cookie: «sid=0a1b2c; theme=dark»\r\nHost: a",
    "https://example.com/a?user=ann&access_token=«swordfish»&page=2",
    "grant_type=password&client_secret=«swordfish»&scope=all",
    "Server=db;User Id=ann;Password=«swordfish»;Encrypt=true",
    "AccountName=a;AccountKey=«0a1b+2c/3d==»;EndpointSuffix=b",
    "mysql --password=«swordfish» shop",
    "login --api-key «sw0rdfish» --verbose",
    "<user>ann</user><password>«swordfish»</password>",
    "login failed user=ann password=«swordfish» ip=10.0.0.1",
    "My password is «hunter2». Can you log in?",
    "it was password: «Tr0ub4dor&3», I think",
    "**Password:** «hunter2»",
    "the password: `«hunter2»`",
]


@pytest.mark.parametrize("example", NAMED)
def test_a_value_under_a_sensitive_name_goes_however_it_is_escaped(example):
    before, _, rest = example.partition("«")
    secret, _, after = rest.partition("»")
    for name, encode in {"plain": str, **ENCODERS}.items():
        if name != "quotes as numbers" or "\\" not in secret:
            assert redactor.text(encode(before + secret + after)) == encode(before + MASK + after), name
    assert redactor.text(before + MASK + after) == before + MASK + after


def test_a_secret_that_was_cut_off_goes():
    assert redactor.text('{"user": "ann", "password": "cut of') == '{"user": "ann", "password": "' + MASK


def test_a_number_in_json_becomes_a_string_at_every_level():
    def nested(value):
        return json.dumps([json.dumps({"a": json.dumps({"password": value, "n": 1})})])

    assert redactor.text(nested(123456)) == nested(MASK)


HARMLESS = [
    "I forgot my password",
    "The password is incorrect. Your API key is missing, and the token was expired.",
    "Here is the secret: practice every day.",
    "Password: must be at least eight characters long.",
    "Password: required",
    "The bearer instruments and Basic information about Bearer authentication",
    "task-management-dashboard-redesign and sk-learn-model-selection-for-2024",
    "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "41111111-1111-1111-4111-111111111111",
    "1767225600123456789 and 1767225600123456 and 9223372036854775807",
    '{"order_id": "4111111111111111", "n": 4111111111111111, "x": [0.4111111111111111]}',
    "order number 4111111111111111 has shipped",
    "{'id': 4111111111111111}",
    "4111 1111 1111 1112",
    "2020 2021 2022 2023 2024 2025 2026 2027 2028 2029 2030 2031 2032 2033",
    '{"max_tokens": 100, "tokenizer": "cl100k_base", "session.id": "s-1", "input_tokens": 123456789}',
    '{"token": "Hello", "logprob": -0.1, "eos_token": "<|endoftext|>", "next_page_token": "CiAKGjBp1x"}',
    '{"properties": {"password": {"type": "string"}}, "required": ["password", "username"]}',
    '{"label": "Password:", "hint": "password=", "has_password": "yes", "password": null, "secret": true}',
    '{"api_key": "", "password": "****", "secret": "${SECRET}", "access_token": "<your token>"}',
    '{"cookie": "chocolate chip", "credentials": "same-origin", "prior_authorization": "approved"}',
    '{"name": "reset_password", "arguments": "{}"}',
    'password = input("Password: ")\nname = "ann"',
    'api_key = os.environ["API_KEY"]\nclient = Client(api_key=api_key, token=self.token)',
    "def login(password: str, token: Optional[str] = None, api_key: str | None = None):",
    "if password == expected:\n    token = tokens[0]\n    secret = secrets.token_hex(16)",
    "Args:\n    password: The password to log in with\n    token: a token",
    "def read(self, pwd=None):\n    sign(private_key: Ed25519PrivateKey, auth: httpx2.Auth)",
    'if name in ("authorization", "host"):\n    headers["authorization"] = "Basic " + encoded',
    'TOKEN_VARIABLE = "A"\nAPI_KEY = "OPENAI_API_KEY"\nstyle = {Token: "#dddddd"}',
    "new Zip({password:e,rawPassword:t,errorToken:!0})",
    "if not password:\n    return",
    "Authorization: Bearer $TOKEN and postgres://ann:${PASSWORD}@db and OPENAI_API_KEY=your-key-here",
    "API_KEY=\nPWD=/home/ann\nTOKEN_LIMIT=4096",
    "https://example.com:8443/a@b and ssh://git@example.com:22/a",
    "-----BEGIN PUBLIC KEY-----\nMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE\n-----END PUBLIC KEY-----",
    "ann@example.com and +44 20 7946 0958",
    "NUL \x00, half a pair \ud83d, and a backslash \\",
]


@pytest.mark.parametrize("text", HARMLESS, ids=ascii)
def test_text_without_a_secret_stays(text):
    for encode in (str, *ENCODERS.values()):
        assert redactor.text(encode(text)) == encode(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ann.o'neil+shop@mail.example.co.uk.", "Write to [REDACTED:email]."),
        ("a\njörg@example.de", "a\n[REDACTED:email]"),
        ("请发邮件到ann@example.com谢谢", "请发邮件到[REDACTED:email]谢谢"),
        ("“ann@example.com”", "“[REDACTED:email]”"),
        ("?to=ann%40example.com&a=1", "?to=[REDACTED:email]&a=1"),
        ("Call +44 20 7946 0958 or (415) 555-0132.", "Call [REDACTED:phone] or [REDACTED:phone]."),
        ("+14155550132, 415-555-0132", "[REDACTED:phone], [REDACTED:phone]"),
        ("git@github.com:a/b logo@2x.png lodash@4.17.21", None),
        ("2026-01-02T10:00:00+01:00 1767225600 192.168.100.200 +0.123456789", None),
    ],
)
def test_addresses_and_phone_numbers_go_when_asked_for(text, expected):
    for encode in (str, *ENCODERS.values()):
        assert personal.text(encode(text)) == encode(expected or text)


@pytest.mark.parametrize(
    "text",
    [
        "Forgot password: https://example.com/reset",
        "api_key: str = DEFAULT_2",
        "password: str | None = None",
        'os.getenv("API_KEY", "")',
        "mysql -u root -p shop",
        "mysql --port=3306 -P 3306 shop",
        "docker run -p 8080:80 web",
        'docker login -u ann -p "$TOKEN"',
        "No API key provided: set one first",
        "fw_" + "updateFirmwareConfiguration",
        "fc_" + hexes(48),
    ],
)
def test_commands_and_declarations_without_a_secret_stay(text):
    assert redactor.text(text) == text


@pytest.mark.parametrize("unit", ["pwd=a ", "secret:x\\n"])
def test_text_packed_with_sensitive_names_is_given_up_on_and_its_neighbours_are_not(unit, monkeypatch):
    monkeypatch.setattr("spanreel.model.effort.SHARED_STEPS", 500)
    people = [{"name": f"person {n}", "city": "Oslo", "password": f"hunter{n}"} for n in range(1000)]
    flood, table, short = redactor.value([unit * 5000, json.dumps(people), "password=hunter2"])
    assert flood == "[REDACTED:unreadable]"
    assert json.loads(table) == [person | {"password": MASK} for person in people]
    assert short == f"password={MASK}"


BASE64_FORMS = {
    "one line": lambda data: base64.b64encode(data).decode(),
    "for a URL": lambda data: base64.urlsafe_b64encode(data, padded=False).decode(),
    "wrapped": lambda data: base64.encodebytes(data).decode().strip(),
    "in YAML": lambda data: "\r\n  ".join(textwrap.wrap(base64.b64encode(data).decode(), 60)),
    "with a BOM": lambda data: base64.b64encode(b"\xef\xbb\xbf" + data).decode(),
}


@pytest.mark.parametrize("form", BASE64_FORMS)
def test_base64_goes_only_if_its_text_holds_a_secret(form):
    for number, (_, before, secret, after) in enumerate(SHAPES):
        clean = f"# Settings of the shop?>~\n{'Größe=1 ' * number}\n"
        kept, gone = (
            f"file: {BASE64_FORMS[form](text.encode())} (sent)"
            for text in (clean, clean + before + secret + after)
        )
        for encode in (str, json.dumps, repr):
            assert redactor.text(encode(kept)) == encode(kept)
            assert redactor.text(encode(gone)) == encode("file: [REDACTED:base64_secret] (sent)")


def test_images_and_encoded_ids_stay():
    image = random.Random(1).randbytes(1_000_000)
    ids = [base64.b64encode(b"012:Organization%d" % number).decode() for number in range(3000)]
    for text in (json.dumps(ids), *(form(image) for form in BASE64_FORMS.values())):
        assert redactor.text(text) == text


@pytest.mark.parametrize("case", NAMED)
def test_a_named_secret_goes_however_its_line_is_coloured(case):
    pick, secret = random.Random(case), re.search("(?s)«(.*)»", case)[1]
    tokens = re.findall(r"(?s)«.*»|\\.|[\w-]+|.", case)
    for _ in range(10):
        coloured = "".join(f"\x1b[32m{each}\x1b[0m" if pick.random() < 0.4 else each for each in tokens)
        masked = re.sub(r"\x1b\[\d+m", "", redactor.text(coloured.replace("«", "").replace("»", "")))
        assert masked == case.replace(f"«{secret}»", MASK), coloured
