"""Secrets in command lines: the Python function, and the collector's copy of it."""

import ctypes
import re
import shlex
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.doubles.build import compile_cpp
from tests.driving import WARPFORGE, execute, rows, value
from warpforge._capture.build import SOURCES
from warpforge._journal import file_writer, masking, reader
from warpforge._journal.layout import TraceFolder
from warpforge._journal.masking import mask
from warpforge._schema.c_header import c_header
from warpforge._schema.events import SECRET_SHAPES, SECRET_WORDS

BODY = "Zq7" * 12
# Arguments are separated by ¦. What is between « and » must be masked, and nothing else.
SECRETS = [
    "train¦--token¦«Zq7»¦--lr¦3",
    "train¦--api-key=«Zq7 Zq7&Zq7»¦--hf_token¦«Zq7 Zq7»¦--apiKey¦«Zq7»¦--key¦«Zq7»",
    "train¦--developer-token¦«Zq7»¦--backend_token¦«-Zq7»¦--use_auth_token¦--fp16¦--token¦-v",
    "env¦PASSWORD=«Zq7;Zq7»¦PGPASSWORD=«Zq7»¦DB_PASS=«Zq7»¦HF_TOKEN_2=«Zq7»¦TOKEN=¦train",
    "train¦wandb.api_key=«Zq7»¦+db.password=«Zq7 Zq7»¦--env=AWS_SECRET_ACCESS_KEY=«Zq7/Zq7»",
    "curl¦-H¦Authorization: «Bearer Zq7»¦--header¦X-Api-Key:«Zq7»¦Bearer «Zq7»",
    "git¦clone¦https://«me:Zq7»@example.com/a@b¦postgres://«me:Zq7/Zq7@Zq7»@db/main",
    "get¦https://example.com/a?page=2&access_token=«Zq7»&sig=«Zq7%3D»&X-Amz-Signature=«Zq7»&n=1",
    f"a¦«hf_{BODY}»¦x=«ghp_{BODY}»¦«github_pat_11_{BODY}»¦«glpat-Zq7-Zq7_Zq7»¦«sk-proj-{BODY}»",
    f"a¦«AKIAZQ7ZQ7ZQ7ZQ7ZQ7Z»¦«xoxb-1234-5678-{BODY}»¦«eyJ{BODY}.eyJ{BODY}.Zq7-Zq7»,b",
    "wandb¦login¦«0123456789abcdef0123456789abcdef01234567»",
    "env¦OTEL_EXPORTER_OTLP_HEADERS=«a=Zq7,b=Basic Zq7»¦OTEL_EXPORTER_OTLP_TRACES_HEADERS=«a=Zq7»",
    "sh¦-c¦PASSWORD=«Zq7» train --token «Zq7» --api-key=«Zq7»; next --lr 3",
    'bash¦-lc¦export TOKEN=\'«Zq7 Zq7»\' && train --password \\\n "«Zq7 \\" Zq7»" --lr 3',
    'sh¦-c¦curl -H "Authorization: «Bearer Zq7»" https://«me:Zq7»@example.com | wc',
    "sh¦-c¦OTEL_EXPORTER_OTLP_HEADERS=«a=Zq7,Authorization=Basic Zq7» train",
    "sh¦-c¦train --token '«Zq7'\"'\"'Zq7»' --secret «$'Zq7 Zq7'» --password «Zq7\\ Zq7» --lr 3",
    'train¦{"api_key": "«Zq7\\"Zq7»", "lr": 3, "password":«123»,"api_keys": «["Zq7", "]Zq7"]»}',
    'sh¦-c¦train --config "{\\"token\\": \\"«Zq7»\\", \\"lr\\": 3}"',
    "python¦-c¦run(['train', '--token', '«Zq7»', '--lr', '3']); login(token = '«Zq7»')",
    "python¦-c¦os.environ['HF_TOKEN']='«Zq7»'; os.environ[\"API_KEY\"] = \"«Zq7»\"; run()",
    "wandb¦login¦--relogin¦«Zq7»",
    "a¦--hf-key¦«Zq7»¦--anthropic-key¦«Zq7»¦--aws-key¦«Zq7»¦--gemini_key=«Zq7»¦--jwt¦«Zq7»",
    "a¦--redis-pass¦«Zq7»¦--db-pwd¦«Zq7»¦Uid=me;Pwd=«Zq7»;A=b¦--secrets¦«Zq7»¦X-Auth: «Zq7»",
    "aws¦configure¦set¦aws_secret_access_key¦«Zq7»¦MODEL.HF_TOKEN¦«Zq7»¦MODEL.DEPTH¦50",
    "a¦https://hooks.slack.com/«services/T0/B0/Zq7»¦docker://«me:Zq7/Zq7»@hub/a:1@sha256:0a",
    "curl¦-s¦-u¦«me:Zq7»¦--user=«123:Zq7»¦https://example.com",
    "a¦--password¦«1234»¦--token¦«123456»¦--pass¦«1234»¦--token¦«12»¦--secret¦«/Zq7/Zq7+key»",
    "a¦--secret¦«/Zq7/json»¦--user-token¦«Zq7»¦--use-token=«Zq7»¦CI_INSTANCE_TOKEN=«Zq7»",
    f"a¦keys/«sk-{BODY}»¦keys/«sk-{'0a' * 16}»¦password:«/Zq7»¦--admin-token¦«Zq7»",
]
ORDINARY = [
    "a¦--max-new-token¦5¦--max_input_token¦4096¦--n-token¦5¦--ntoken¦5¦--pass¦2¦--sig¦0.5",
    "a¦use_token=true¦--padding-token¦0¦--sos-token¦1¦--blank-token¦_¦--instance_token¦sks",
    "a¦--no-token¦data.csv¦--use_auth_token¦train.csv¦runs/sk-learnbaselineexperiment01",
    "a¦--credentials¦/home/me/gcp.json¦--private-key¦./id.pem¦t.py::TestToken::test_x¦b",
    "docker¦-v¦/data/secret:/mnt¦-v¦$PWD:/w¦-u¦1000:1000¦docker://ubuntu:22.04@sha256:0a1b",
    "python¦-u¦train.py¦/run/hf_token¦out¦-u¦redis://host:1",
    "train¦--max-tokens¦512¦--tokenizer¦gpt2¦--num_tokens=5¦--pad-token-id¦0¦--key-dim¦64",
    "train¦--author¦me¦--eos_token¦</s>¦--pad-token=<pad>¦--num_experts_per_token¦2",
    "train¦--sort-key¦loss¦--text_key=text¦--forward-pass¦2¦--monkey¦3¦--token-file¦/run/token¦x",
    "train¦--revision¦0123456789abcdef0123456789abcdef01234567¦/data/secret/tokens.bin¦out",
    "train¦hf_transformers_checkpoint_folder¦sk-learn-baseline-experiment-2¦task-abcdefghijklmnopqrstu",
    "train¦--world_info=eyJsb2NhbGhvc3QiOiBbMCwgMV19¦hf://datasets/a@main¦http://host:80/a@b",
    'train¦{"max_tokens": 5, "eos_token": "</s>"}¦--prompt¦the secret of a good token is 字',
]


def command(text):
    return "".join(f"{argument}\0" for argument in text.split("¦")).encode()


def plain_and_masked(example):
    parts = example.replace("»", "«").split("«")
    return command("".join(parts)), command("***".join(parts[::2]))


@pytest.fixture(scope="module")
def native_mask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masking")
    (folder / "events.h").write_text(c_header())
    (folder / "entry.cpp").write_text("""#include "masking.cpp"
        extern "C" size_t mask(char* a, size_t n, char* b) { return wf::mask_secrets(a, n, b); }""")
    library = folder / "masking.so"
    compile_cpp(
        "-shared", "-fPIC", f"-I{folder}", f"-I{SOURCES}", folder / "entry.cpp", "-o", library
    )
    function = ctypes.CDLL(str(library)).mask

    def call(text):
        out = ctypes.create_string_buffer(3 * len(text) + 1)
        size = function(text, ctypes.c_size_t(len(text)), out)
        return out.raw[:size]

    return call


@pytest.mark.parametrize("example", SECRETS + ORDINARY)
def test_secrets_are_masked_and_the_rest_is_readable(native_mask, example):
    plain, masked = plain_and_masked(example)
    assert mask(plain) == masked
    assert native_mask(plain) == masked
    assert mask(masked) == masked  # The projection masks it again.


@pytest.mark.parametrize("example", SECRETS)
def test_a_secret_is_masked_inside_a_shell_script_too(example):
    arguments = plain_and_masked(example)[0].decode().split("\0")[:-1]
    assert b"zq7" not in mask(command(f"sh¦-c¦{shlex.join(arguments)}")).lower()


WORDS = [word for words in SECRET_WORDS.values() for word in words]
PUNCTUATION = [
    *"\0\0 \t\n=:,;&|?/#@\"'\\[]{}-_.+7xé",
    "--",
    "://",
    "::",
    ":/",
    "@sha256:",
    "-c\0",
    "'\"'\"'",
    "'\\''",
    ": ",
]
FRAGMENTS = st.one_of(
    st.sampled_from(PUNCTUATION),
    st.sampled_from(PUNCTUATION).map(lambda mark: f"{mark}a"),
    st.sampled_from(["--token", "token=", '"token":', "_token", "Bearer ", BODY, BODY[:8]]),
    st.sampled_from(WORDS + [word.upper() for word in WORDS]),
    st.sampled_from([prefix for prefix, _, _ in SECRET_SHAPES]),
)


@settings(max_examples=1500)
@given(
    st.sampled_from(["", *SECRETS, *ORDINARY]),
    st.lists(st.tuples(st.integers(0, 120), st.integers(0, 3), st.lists(FRAGMENTS, max_size=8))),
)
def test_the_collector_and_python_agree(native_mask, example, edits):
    text = plain_and_masked(example)[0]
    for at, removed, fragments in edits:
        text = text[:at] + "".join(fragments).encode() + text[at + removed :]
    assert native_mask(text) == mask(text)


@pytest.mark.parametrize("url", [b"s3://bucket/part,", b"s3://bucket,"])
def test_a_list_of_urls_is_read_a_bounded_number_of_times(monkeypatch, url):
    read = []

    def counting(pattern):
        def match(*arguments):
            found = pattern.match(*arguments)
            read.append(len(found[0]) if found else 0)
            return found

        return mock.Mock(wraps=pattern, match=match)

    for name, pattern in list(vars(masking).items()):
        if isinstance(pattern, re.Pattern):
            monkeypatch.setattr(masking, name, counting(pattern))
    text = url * 200 + b"\0"
    assert mask(text) == text
    assert 0 < sum(read) < 4 * len(text)


def journalled_commands(path):
    trace = TraceFolder(path)
    return [
        row["command"]
        for slot in trace.slots()
        for segment in reader.read_from(trace, slot, 0, alive=False)
        for row in segment.events.rows("process")
    ]


def test_no_byte_of_a_secret_reaches_the_folder(cpu):
    arguments = ["--token", BODY, f"https://me:{BODY}@example.com", "--max-tokens", "512"]
    cpu.run(f"""
        if not sys.argv[1:]:
            os.execv(sys.executable, [sys.executable, sys.argv[0], *{arguments}])
        warpforge.event("opens the journal")
        # Now, while the segments are raw: compression would hide it from this search.
        import pathlib
        files = [path.read_bytes() for path in pathlib.Path(TRACE).rglob("*.wfj")]
        assert any(b"--max-tokens" in data for data in files)
        assert not any(b"Zq7" in data for data in files)
    """)
    stored = value(cpu.trace, "select command from processes where role = 'program'")
    assert stored.endswith("--token '***' 'https://***@example.com' --max-tokens 512")


def test_the_launcher_masks_its_command_but_the_program_gets_it_whole(tmp_path):
    program = [sys.executable, "-c", "import sys; print(sys.argv[2])", "--password", BODY]
    assert execute(*WARPFORGE, "run", "-o", tmp_path / "t", "--", *program).stdout == f"{BODY}\n"
    [stored] = journalled_commands(tmp_path / "t")
    assert stored.endswith("--password\0***\0")


def test_a_secret_that_the_end_of_a_long_command_cuts_leaves_no_start(cpu):
    cpu.run(f"""
        if not sys.argv[1:]:
            start = [sys.executable, sys.argv[0]]
            filler = "x" * (16 * 1024 - sum(len(word) + 1 for word in start) - 16)
            os.execv(sys.executable, [*start, filler, "hf_{BODY}"])
        warpforge.event("opens the journal")
    """)
    stored = "".join(journalled_commands(cpu.trace))
    assert "x" * 10_000 in stored
    assert "Zq7" not in stored


def test_an_older_journal_is_masked_in_its_tables(tmp_path):
    trace = TraceFolder(tmp_path / "t")
    trace.create(overwrite=False, overwrite_hint="")
    with mock.patch.object(file_writer, "mask", bytes):
        file_writer.FileWriter(trace, "program", ["train", "--token", BODY], b"").close("exited")
    assert BODY in journalled_commands(trace.path)[0]
    assert rows(trace.path, "select command from processes") == [("train --token '***'",)]
