"""A command that takes in a folder asks exactly when the real program would reach an excluded file."""

import json
import subprocess

import pytest

from setup.laptop import Laptop

SECRET = "plainwordsalt"

SEARCHES = [
    "grep -r . .",
    "grep -rn .",
    "grep -r . src",
    "grep -R . linked",
    "grep -r . linked",
    "grep -r --include=*.rs . .",
    "grep -r --include '.e*' . .",
    "grep -r --exclude=.env --exclude-dir=.git --exclude-dir=keys . .",
    "grep -r --exclude=keys --exclude=.env --exclude-dir=.git . .",
    "grep -r --exclude=x --include=*.rs --exclude-dir=.git . .",
    "grep -r -e . -e --exclude-dir=keys --exclude=.env --exclude-dir=.git .",
    "grep -r --max-count 1 .",
    "grep -d recurse . keys",
    "grep -rnC 3 .",
    "grep -rne .",
    "grep -r -- .",
    "grep -rnC 3 salt src",
    "grep -r --include='*.{ts,tsx}' . .",
    "cp --archive keys second && grep -r . second",
    "diff -rN keys src",
    "cp -r keys copy && cat copy/*",
    "cp -r src other && cat other/*",
]


@pytest.fixture
def project(laptop: Laptop) -> Laptop:
    (laptop.home / ".claude").mkdir()
    for name in (".env", "keys/server.pem", "keys/readme", "src/main.rs", "tests/sample.key"):
        laptop.write(name, SECRET if name in (".env", "keys/server.pem") else "synthetic")
    laptop.write(".gitignore", ".env\n")
    (laptop.folder / "linked").mkdir()
    (laptop.folder / "linked/keys").symlink_to("../keys")
    shell(laptop, "git init -q && git add tests")
    laptop.run("init", "--yes")
    return laptop


def shell(laptop: Laptop, command: str) -> str:
    return subprocess.run(["bash", "-c", command], cwd=laptop.folder, capture_output=True, text=True).stdout


def asks(laptop: Laptop, tool: str, **arguments: object) -> bool:
    told = laptop.use(tool, **arguments)
    assert not told or "it would take in" in told, told
    return bool(told)


def test_searches_and_copies_agree_with_the_real_programs(project: Laptop) -> None:
    asked = {command: asks(project, "Bash", command=command) for command in SEARCHES}

    assert asked == {command: SECRET in shell(project, command) for command in SEARCHES}


def test_what_git_ignores_or_tracks_does_not_count_for_those_that_obey_it(project: Laptop) -> None:
    obeying = ["git add -A", "git add .", "cd src && git add -A", "git add '*m'", "rg x", "rg --hidden -g '!.git' x"]
    assert all(asks(project, "Bash", command=command) for command in obeying)
    assert asks(project, "Grep", pattern="x")
    assert not asks(project, "Bash", command="git add src tests")

    project.write(".gitignore", ".env\n*.pem\n")
    assert not any(asks(project, "Bash", command=command) for command in obeying)
    assert not any(asks(project, "Grep", pattern="x", **more) for more in ({}, {"glob": "*.{rs,md}"}))
    assert all(asks(project, "Bash", command=f"rg {flags} x") for flags in ("-uu", "--no-ignore", "-g '*m'", "-g*m"))
    assert asks(project, "Grep", pattern="x", glob="*m")
    assert asks(project, "Bash", command="rg -g 'keys/**' x keys")
    assert not asks(project, "Bash", command="rg -t py x; git add -u; git add 'src/[id]/a.rs'")
    assert not asks(project, "Grep", pattern="x", glob="*.ts,*.tsx")
    assert "moves a folder" in project.use("Bash", command="mv keys new && grep -r x new")
    assert "which files are ignored" in project.use("Bash", command="echo > .gitignore; git add -A")
    project.report("replay")


def test_a_linked_work_tree_has_its_own_tracked_files(project: Laptop) -> None:
    shell(project, "git -c user.name=A -c user.email=a@example.com commit -qm First && git worktree add -q tree")

    assert not asks(project, "Bash", command="cd tree && grep -r x tests && git add -A")


def test_a_checkout_of_a_file_asks_and_one_of_a_branch_does_not(project: Laptop) -> None:
    assert "throw away" in project.use("Bash", command="git checkout src")
    assert project.use("Bash", command="git checkout topic") == ""


def test_a_diff_cannot_tell_what_a_new_exclusion_does_to_a_search(project: Laptop) -> None:
    assert not asks(project, "Bash", command="grep -r x src")
    for name in ("callgate.toml", "callgate.lock"):
        text = (project.folder / name).read_text()
        project.write(f"../candidate/{name}", text.replace('"!**/.env",', '"!**/.env", "!main.rs",'))

    assert "looked through only" in json.dumps(
        json.loads(project.run("diff", "../candidate", "--json", status=1).stdout)
    )


@pytest.mark.parametrize("name", [".env.prod", ".env.dev", ".env.bak", ".envrc", "a/.env.staging"])
def test_every_file_of_variables_but_a_sample_is_excluded(project: Laptop, name: str) -> None:
    assert "scope-path" in project.use("Read", file_path=name)
    assert project.use("Bash", command="cat .env.example .env.sample .env.template .env.dist") == ""
