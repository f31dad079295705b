"""What counts as a secret: by its shape, or by the name that it goes under.

Patterns are RE2, written for plain text. `secret_finder` applies them at every level of escaping.
"""

import base64
import re
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

SENSITIVE_KEY = "sensitive_key"
"""The rule behind everything that is masked because of its name."""


def marker(rule: str) -> str:
    return f"[REDACTED:{rule}]"


_NOT_ALNUM = "[^A-Za-z0-9]"
_NOT_TOKEN = "[^A-Za-z0-9_-]"


class Rule(Struct, frozen=True):
    """A secret with a shape of its own. The pattern's one group, if it has one, is the part to mask."""

    name: str
    pattern: str
    before: str = f"{_NOT_ALNUM}|%[0-9A-F][0-9A-F]"
    """What stands before the match, unless the text starts there. Empty for any. Must admit a quote."""
    after: str = ""
    check: Callable[[bytes], bool] | None = None
    numeric: bool = False
    """Its unbroken digits could as well be an id, so the words before them decide."""
    hint: str = ""
    """Stands for the rule in the scan of a batch, where the pattern would match too often or too slowly."""
    base64: bool = False
    """It is a secret only if the text that it encodes holds one."""


_PLACEHOLDER = re.compile(
    rb"""(?ix) \s* | \d | string | (?:bearer|basic)\s* | (?:(?:bearer|basic|token)\s)? (?:
        [*.\#_-]+ | x{3,} | (?-i:KEY|TOKEN|[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD))
      | (?:\xe2\x80[\xa2\xa6])+ | null | none | nil | undefined | true | false | n/a
      | \[(?:redacted|filtered|masked|scrubbed|hidden)[^\]]*\] | \W*(?:redacted|masked|elided)\W*
      | <[^<>]*> | \$?\{\{[^{}]*\}\} | \$\{[\w.:]*\} | \{[a-z_.]*\} | \$\([^()]*\)
      | (?-i:\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%[A-Z_]+%) | %(?:\(\w+\))?[sr]
      | (?:your|insert)[ _-][a-z _-]* )"""
)


def is_real(value: bytes) -> bool:
    """False for what stands in for a secret: nothing, stars, a variable or someone's marker."""
    return not _PLACEHOLDER.fullmatch(value)


_WORDS = re.compile(rb"[A-Za-z][a-z]{0,19}(?:[-_./][A-Za-z][a-z]{0,19})*+\.?")
_NOT_A_TOKEN = re.compile(
    rb"(?s)[A-Za-z]{1,19}|[\d.:TZ+-]{1,11}|\d+\.\d+|(?:\.{0,2}/|https?://|#).*|.*[^\w+/=.~:%|$@!#&-].*"
)


def _is_not_words(value: bytes) -> bool:
    return not _WORDS.fullmatch(value)


def _is_token(value: bytes) -> bool:
    """For names such as `token`, which as often hold a word, a count or a path."""
    telling = value.isalpha() and b"secret" in value.lower()
    return len(value) >= 6 and is_real(value) and (telling or not _NOT_A_TOKEN.fullmatch(value))


def _is_random(value: bytes) -> bool:
    return len(value) >= 8 and _is_token(value) and _is_not_words(value)


def _is_mixed(value: bytes) -> bool:
    """Tells a key with a short prefix from a long identifier, whose case seldom changes."""
    return len(re.findall(rb"[a-z0-9][A-Z]|[A-Za-z][0-9]", value)) >= 3 and _is_not_words(value)


def _is_key_body(value: bytes) -> bool:
    """Tells `sk-…` keys from names such as `sk-learn-model-selection-2024`."""
    return value.startswith((b"sk-proj-", b"sk-svcacct-", b"sk-admin-")) or bool(
        re.search(rb"[A-Za-z0-9]{16}|[a-z][A-Z]|\d[A-Za-z]+\d", value)
    )


def from_base64(value: bytes) -> bytes:
    """In either alphabet, wrapped or not, and cut off anywhere."""
    digits = value.translate(bytes.maketrans(b"-_", b"+/"), b"=\r\n ")
    return base64.b64decode(digits + b"A" * (-len(digits) % 4)).rstrip(b"\0")


def _is_user_and_password(value: bytes) -> bool:
    return bool(re.fullmatch(rb"[ -9;-~]*:[^\0-\x1f]*", from_base64(value)))


def _is_card(value: bytes) -> bool:
    digits = [byte - 48 for byte in reversed(value) if byte >= 48]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_address(value: bytes) -> bool:
    return not value.startswith(b"git@") and not re.search(rb"@\dx\.\w+$", value)


def _is_phone(value: bytes) -> bool:
    return 9 <= sum(48 <= byte <= 57 for byte in value) <= 15 and not re.fullmatch(rb"\+\d+\.\d+", value)


_A = "[A-Za-z0-9]"
_T = "[A-Za-z0-9_-]"
_B64 = "[A-Za-z0-9+/=]"
_HEX = "[0-9a-f]"
_QUOTE = """["']"""
_OPTIONS = r"(?: [\w./:=@-]+)*?"
_ARGUMENT = r"""['"]?([^\s'"\\-][^\s'"\\]*)"""
_PEM = "[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_ISSUER = r"(?:4\d\d\d|5[1-5]\d\d|2[2-7]\d\d|35[2-8]\d|6011|6[25]\d\d|64[4-9]\d)"
_DIGIT64 = r"[\w+/-]"
_TEXT64 = f"(?:77u/)?(?:[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589]{_DIGIT64}){{5}}"
"""Fifteen ASCII characters in base64, after a byte order mark at most. Few ids or images start like that."""
_LINES64 = rf"(?:{_DIGIT64}{{4}}){{9,14}}\r?\n *(?:(?:{_DIGIT64}{{4}}){{15,19}}\r?\n *)*"
"""The rest of its first line and all further full ones, if it is wrapped at 60 to 76 columns."""

RULES = (
    Rule(
        "private_key",
        # The second choice is a key that was cut off, or is spread over several string literals.
        rf'-----BEGIN {_PEM}(?:(?:[^"-]|-[^"-])+-----END {_PEM}'
        rf"|(?:\s*[A-Za-z-]+: [\w,-]+)*(?:[^A-Za-z-]{{0,16}}{_B64}{{40,}}|\s*{_B64}{{16,}})+)",
        before="",
    ),
    Rule("private_key", f"client-key-data: ({_B64}{{40,}})"),
    Rule("private_key", "AGE-SECRET-KEY-1[A-Z0-9]{50,}", before=""),
    # Model providers
    Rule("anthropic_key", f"sk-ant-{_T}{{16,}}", before=""),
    Rule("openrouter_key", f"sk-or-v1-{_A}{{32,}}", before=""),
    Rule("langfuse_key", f"sk-lf-{_T}{{20,}}"),
    Rule("openai_key", f"sk-(?:proj|svcacct|admin)-{_T}{{16,}}", before=""),
    Rule("openai_key", f"sk-{_T}{{16,}}", check=_is_key_body),
    Rule("google_key", f"AIza{_T}{{35,}}", before="[^A-Za-z0-9+]"),
    Rule("google_token", rf"ya29\.[A-Za-z0-9_.-]{{19,}}{_T}|GOCSPX-{_T}{{20,}}|1//0{_T}{{40,}}"),
    Rule("huggingface_token", f"hf_{_A}{{30,}}"),
    Rule("groq_key", f"gsk_{_A}{{40,}}"),
    Rule("xai_key", f"xai-{_A}{{40,}}"),
    Rule("perplexity_key", f"pplx-{_A}{{40,}}"),
    Rule("replicate_token", f"r8_{_A}{{30,}}", before=_NOT_TOKEN),
    Rule("cerebras_key", "csk-[a-z0-9]{40,}"),
    Rule("nvidia_key", f"nvapi-{_T}{{40,}}"),
    Rule("together_key", f"tgp_v1_{_T}{{40,}}"),
    Rule("pinecone_key", f"pcsk_{_T}{{40,}}"),
    Rule("tavily_key", f"tvly-(?:dev-|prod-)?{_A}{{24,}}"),
    Rule("langsmith_key", f"lsv2_(?:pt|sk)_{_T}{{32,}}"),
    Rule("fireworks_key", f"fw_{_A}{{22,}}", before=_NOT_TOKEN, check=_is_mixed),
    Rule("voyage_key", f"pa-{_T}{{43}}", before=_NOT_TOKEN, after=_NOT_TOKEN, check=_is_mixed),
    Rule("jina_key", f"jina_{_T}{{60,}}", check=_is_mixed),
    Rule("elevenlabs_key", f"sk_{_HEX}{{48}}", after=_NOT_ALNUM),
    Rule("firecrawl_key", f"fc-{_HEX}{{32}}", before=_NOT_TOKEN, after=_NOT_TOKEN),
    Rule("e2b_key", f"e2b_{_HEX}{{40}}"),
    # Clouds
    Rule("aws_access_key", "(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}", after="[^A-Z0-9]"),
    Rule("aws_bedrock_key", f"ABSKQmVkcm9j{_B64}{{40,}}|bedrock-api-key-{_B64}{{40,}}"),
    Rule("azure_secret", r"[\w~.-]{3}\dQ~[\w~.-]{31,34}", hint=r"\dQ~"),
    Rule("digitalocean_token", f"do[opr]_v1_{_HEX}{{64}}"),
    Rule("databricks_token", f"dapi{_HEX}{{32}}"),
    Rule("vault_token", rf"hv[sb]\.{_T}{{24,}}", check=_is_not_words),
    Rule("supabase_key", f"sbp_{_HEX}{{40}}|sb_secret_{_T}{{20,}}"),
    Rule("grafana_token", rf"glsa_\w{{32,}}|glc_{_B64}{{32,}}"),
    Rule("sentry_token", r"sntry[su]_[\w+/=]{60,}"),
    Rule("doppler_token", rf"dp\.(?:pt|ct|sa|st)\.(?:[a-z0-9_-]+\.)?{_A}{{40,}}"),
    Rule("planetscale_token", f"pscale_(?:tkn|pw|oauth)_{_T}{{32,}}"),
    Rule("tailscale_key", f"tskey-[a-z]+-{_A}+-{_A}{{20,}}"),
    Rule("postman_key", f"PMAK-{_HEX}{{24}}-{_HEX}{{34}}"),
    # Code hosting and packages
    Rule("github_token", rf"gh[pousr]_{_A}{{20,}}|github_pat_\w{{30,}}", before=""),
    Rule("gitlab_token", rf"gl(?:pat|dt|rt|ptt|oas|cbt)-{_T}{{20,}}(?:\.\w\w\.\w{{9}})?"),
    Rule("atlassian_token", f"AT[AC]TT3[A-Za-z0-9_=-]{{40,}}|ATBB{_A}{{28,}}", before="[^A-Za-z0-9+/]"),
    Rule("npm_token", f"npm_{_A}{{36,}}"),
    Rule("pypi_token", f"pypi-Ag{_T}{{40,}}"),
    Rule("docker_token", f"dckr_[po]at_{_T}{{24,}}"),
    # Chat and mail
    Rule("slack_token", r"(?:xox[abeoprs]|xapp)-\d[A-Za-z0-9-]{9,}", before=""),
    Rule("slack_webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/([A-Za-z0-9/]{20,})"),
    Rule("discord_webhook", rf"discord(?:app)?\.com/api/webhooks/\d+/({_T}{{30,}})"),
    Rule(
        "discord_token",
        rf"[MNO][TDjz]{_A}{{22,25}}\.{_T}{{6}}\.{_T}{{27,}}",
        check=_is_not_words,
        hint=rf"\w\.{_T}{{6}}\.{_T}{{27}}",
    ),
    Rule("telegram_token", rf"\d{{8,10}}:AA{_T}{{32,}}", before=r"\D"),
    Rule("twilio_key", f"SK{_HEX}{{32}}", after=_NOT_ALNUM),
    Rule("sendgrid_key", rf"SG\.{_T}{{16,}}\.{_T}{{30,}}"),
    Rule("notion_token", f"ntn_{_A}{{40,}}|secret_{_A}{{43}}"),
    Rule("linear_key", f"lin_api_{_A}{{32,}}"),
    Rule("resend_key", f"re_{_A}{{8}}_{_A}{{24}}", before=_NOT_TOKEN, after=_NOT_TOKEN, check=_is_mixed),
    Rule("mailgun_key", f"key-{_HEX}{{32}}", before=r"[^\w./-]", after=_NOT_TOKEN),
    Rule("brevo_key", f"x(?:key|smtp)sib-{_HEX}{{64}}-{_A}{{16}}"),
    Rule("hubspot_token", "pat-(?:na|eu|ap)[1-9]-[0-9a-f-]{36}"),
    Rule("meta_token", f"EAA{_A}{{100,}}", "[^A-Za-z0-9+/_-]", "[^A-Za-z0-9+/=_-]", _is_mixed),
    # Payments
    Rule("stripe_key", f"[sr]k_(?:live|test)_{_A}{{16,}}|whsec_{_B64}{{24,}}"),
    Rule("square_token", f"sq0(?:atp|csp)-{_T}{{22,}}"),
    Rule("shopify_token", f"shp(?:at|ca|pa|ss)_{_HEX}{{32}}"),
    Rule("braintree_token", rf"access_token\$(?:production|sandbox)\$\w+\${_HEX}{{32}}"),
    Rule(
        "card_number",
        rf"{_ISSUER}(?:\d{{12}}|(?: \d{{4}}){{3}}|(?:-\d{{4}}){{3}})"
        r"|3[47]\d\d(?:\d{11}|[ -]\d{6}[ -]\d{5})|3[068]\d\d[ -]\d{6}[ -]\d{4}",
        before=r"[^\w./-]",
        after=r"[^\w.-]|[.-]\W|[.-]$",
        check=_is_card,
        numeric=True,
    ),
    # Any provider
    Rule("jwt", rf"eyJ{_T}{{8,}}\.{_T}*\.{_T}*(?:\.{_T}+\.{_T}+)?"),
    Rule("bearer_token", r"(?i:bearer)(?: +|%20)([\w~+/.-]{7,}[\w~+/-]=*)", check=_is_not_words),
    Rule(
        "bearer_token",
        r"(?i:authorization[:=] *(?:bearer|token|api-?key|bot) +)([\w~+/.-]+=*)",
        check=is_real,
    ),
    Rule("bearer_token", r"Bearer ([A-Za-z]+[_-][\w-]+|\w{16,})", _QUOTE, _QUOTE, is_real),
    Rule("basic_auth", r"(?i:authorization[:=] *basic +)([\w+/-]+=*)", check=is_real),
    Rule(
        "basic_auth",
        "(?i:basic)(?: +|%20)([A-Za-z0-9+/]{6,}=*)",
        check=_is_user_and_password,
        # A colon in base64, at each of its three alignments. Prose is full of "basic" and another word.
        hint="(?i:basic)(?: +|%20)(?:[A-Za-z0-9+/]{4})*(?:O[g-v]|.[DTjz][o-r]|...6)",
    ),
    Rule("basic_auth", r"""curl [^\n"]{0,200}?(?:-u|--user)[ =]['"]?[\w.@-]+:([^\s'"\\]+)""", check=is_real),
    Rule("url_password", r"""://[^\s:/?#"'<>\[\\]*:([^\s/?#"<>\\]+)@[\w\[]""", before="", check=is_real),
    Rule("url_password", rf"https?://({_A}{{32,}})@[a-z]", before="", check=_is_not_words),
    Rule(
        "url_password",
        r"(?i:%(?:3F|26)(?:api_?key|(?:access_)?token|password)%3D)([\w.~-]{8,})",
        before="",
        check=_is_not_words,
    ),
    Rule("command_password", rf"(?:mysql[a-z]*|mariadb){_OPTIONS} -p{_ARGUMENT}", check=is_real),
    Rule(
        "command_password",
        rf"(?:(?:sshpass|(?:docker|podman|az) login{_OPTIONS}) -p|redis-cli{_OPTIONS} -a) {_ARGUMENT}",
        check=is_real,
    ),
    Rule("netrc_password", r"""machine [\w.-]+\s+login [\w.@-]+\s+password ([^\s'"\\]+)""", check=is_real),
    Rule(
        "sql_password",
        r"""(?:(?i:(?:with|encrypted|login) password|identified by)) '([^\s'"\\]+)'""",
        check=is_real,
    ),
    Rule(
        "basic_auth",
        rf"(?:auth=|BasicAuth)\({_QUOTE}[\w.@-]*{_QUOTE}, ?{_QUOTE}([^\s'\"\\]+){_QUOTE}\)",
        before="",
        check=is_real,
    ),
    Rule(
        "url_signature",
        r"(?i:[?&](?:key|sig|(?:x-amz-|x-goog-)?signature))=([\w%+/=-]{20,})",
        "",
        "",
        _is_random,
    ),
    Rule(
        "base64_secret",
        f"{_TEXT64}(?:{_LINES64})?{_DIGIT64}*={{0,2}}",
        before="[^A-Za-z0-9+/]",
        hint=f"[^A-Za-z0-9+/]{_TEXT64}",
        base64=True,
    ),
)

_LETTER = r"(?:\w|[\xc3-\xdf][\x80-\xbf]?)"
"""Latin, Greek or Cyrillic, in UTF-8. Scripts that put no space before an address are left out."""

EMAIL = Rule(
    "email",
    rf"{_LETTER}(?:{_LETTER}|[.%+-])*(?:'[\w.+-]+)?(?:@|%40)(?:(?:{_LETTER}|-)+\.)+[A-Za-z]{{2,}}",
    before="",
    check=_is_address,
)

PHONE = Rule(
    "phone",
    r"\+[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,13}"
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d-\d{3}-|[2-9]\d\d\.\d{3}\.)\d{4}",
    before=r"[^\w./+-]",
    after=r"[^\w.-]|[.-]\W|[.-]$",
    check=_is_phone,
)


class Name(Struct, frozen=True):
    """Names that hold a secret. They are compared as lower-case words joined by `_`, from the end."""

    words: str
    check: Callable[[bytes], bool]
    covers_objects: bool = False
    """Whether every value of an object under this name is a secret too."""


_KEY_KINDS = (
    "api|secret|private|secret_?access|encryption|signing|master|account|subscription|license|admin|auth"
    "|shared_?access|service_?role"
)
_TOKEN_KINDS = "access|refresh|auth|api|bearer|session|security|id|bot|secret|private|oauth|csrf|xsrf"

NAMES = (
    Name(f"[a-z]*pass(?:word|wd|phrase)s?|(?:client|app)?secret|(?:{_KEY_KINDS})_?key", is_real, True),
    Name(f"(?:{_TOKEN_KINDS})_?token|api_?keys|(?:db|smtp|mysql|redis)_(?:pass|pwd)", is_real),
    Name("(?:^|(?:proxy|headers?|http|x)_)authorization", is_real),
    Name(
        "(?:card|cc)_?(?:number|num)|credit_?card|cvv|cvc",
        lambda value: bool(re.fullmatch(rb"[\d -]{3,}", value)),
    ),
    Name("cookies?", lambda value: bool(re.match(rb"\s*[\w.-]+=[^\s=]", value))),
    Name(
        "[a-z]+_token",
        lambda value: _is_token(value) or (len(value) >= 6 and value.isalpha() and is_real(value)),
    ),
    Name("token|pwd|access_?key", _is_token),
    Name("auth|authorization|pass|credentials?|secrets|(?:app|client|consumer|openai)_?key", _is_random),
)

NAME_ENDS = (
    f"pass(?:words?|wd|phrases?)?|pwd|secrets?|(?:{_TOKEN_KINDS})_?token|auth(?:orization)?|cookies?|credentials?|cv[vc]"
    f"|(?:{_KEY_KINDS}|access|app|client|consumer|openai)_?key|api_?keys|(?:card|cc)_?num(?:ber)?|credit_?card"
).replace("_?", "[_. -]?")
"""How each name of `NAMES` ends as it is written, but for a bare `token`, which is too common."""

NAME_SUFFIX = (
    r"(?:[_.-]?(?:\d\d?|value|string|base|confirm|confirmation|prod|production|staging|dev|test|old|new))?"
)

_HARMLESS = re.compile(
    r"(?:^|_)(?:(?:has|is|use|show|hide|forgot|requires?|needs?|num|max|min)_[a-z]+(?:_key)?"
    r"|(?:page|next|continuation|pagination|sync|cancellation|first|last|per|output|stop|eos|bos|pad|unk|sep"
    r"|cls|mask|start|end|new|current|special)_token)$"
)
_NAMES = [(re.compile(f"(?:^|_)(?:{name.words}){NAME_SUFFIX}$"), name) for name in NAMES]
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ENDS_LIKE_A_NAME = re.compile(f"(?i)(?:{NAME_ENDS}|token){NAME_SUFFIX}$")
NAME_LENGTH = 64
"""Only this much of a name's end is looked at."""


def words_of(name: str) -> str:
    """`X-Api-Key`, `x.apiKey` and `X_API_KEY` all give `x_api_key`."""
    return "_".join(_WORD.findall(name[-NAME_LENGTH:])).lower()


def sensitive(name: str) -> Name | None:
    return _sensitive(name[-NAME_LENGTH:])


@lru_cache(maxsize=4096)
def _sensitive(name: str) -> Name | None:
    words = words_of(name)
    if not _ENDS_LIKE_A_NAME.search(name) or _HARMLESS.search(words):
        return None
    return next((entry for pattern, entry in _NAMES if pattern.search(words)), None)


SCHEMA_KEYS = ("type", "$ref", "anyOf", "oneOf", "allOf", "description", "title", "format", "default")
"""An object with one of these describes a parameter called `password`, and does not hold one."""
