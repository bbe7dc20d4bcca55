"""Pasted sessions, and the commands that only describe a machine."""

import subprocess

import pytest

from matrix.inputs.reproducers import load_reproducer
from matrix.inputs.transcripts import runnable

SOURCE = "#include <mpi.h>\n\n% not a prompt\nint main() {\n\treturn 0;\n}\n"
COMMANDS = ["mpicc bug.c -o bug", "mpirun -n 2 ./bug"]


def loaded(here, text, name="session.txt"):
    (here / name).write_bytes(text.encode())
    return load_reproducer(str(here / name)).files


def commands_in(script):
    return [line for line in script.decode().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize(
    "prompt",
    [
        *("$ ", "# ", "> ", "\u276f ", "bash-4.4$ ", "(env) $ ", "(base) me@box:~/a b$ "),
        *("root@box:~# ", "[me@login1 bug]$ ", "[root@a1 ~]# ", "[me@box bug (main)]$ "),
        *("me@box:~/bug (fix/it)$ ", "me@box:~/bug(main) $ ", "Mac:bug me$ ", "me@Mac bug % "),
        *("me@box ~/b/bug (main)> ", "me@box ~ [1]> ", "me@login:~/bug> ", "box:~/bug # "),
        *("[box:~/bug] me% ", "box% ", "login1> ", "login1.frontera(1023)$ ", "box ~ # "),
        *("\u279c  bug ", "\u279c  bug git:(main) \u2717 ", "~/bug (main) $ ", "/src # "),
        *("PS C:\\Users\\me> ", "PS /home/me/bug> ", "Singularity> ", "[bug]$ ", "    $ "),
        *("[12:01:02] me@box:~$ ", "2024-05-01 12:01:02 $ ", "[12:01 me@box bug]$ "),
        "me@box MINGW64 ~/bug (main)\n$ ",
        "\u250c\u2500\u2500(me\u327fbox)-[~/bug]\n\u2514\u2500$ ",
        "\n~/bug on main via C v12.2.0-gcc\n\u276f ",
        "# me @ box in ~/bug [12:01:02]\n$ ",
        "\x1b[?2004h\x1b]0;me@box: ~\a\x1b[01;32mme@box\x1b[00m:\x1b[01;34m~\x1b[00m$ x\b\x1b[K",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_usual_prompt_is_understood(here, prompt, line_end):
    margin = "    " if prompt.startswith(" ") else ""
    shown = "".join(margin + line for line in SOURCE.splitlines(keepends=True))
    text = f"{prompt}cat bug.c\n{shown}" + "".join(f"{prompt}{each}\n" for each in COMMANDS)
    text += f"100% done\n[mpiexec@box] error -> 3\n{prompt}uname -a\nLinux\n{prompt}\n"
    files = loaded(here, text.replace("\n", line_end))
    assert commands_in(files["session.txt"]) == COMMANDS
    assert files["bug.c"].decode() == SOURCE
    assert files["session.txt"].count(b"\n") == text.count("\n")


@pytest.mark.parametrize("prompt", ["(env) $", "root@box:~#", "%", "login1>", "\u279c  bug"])
def test_no_prompt_makes_a_launch_look_like_output(here, prompt):
    pasted = f"$ make\nmpirun -n 1 ./echoed\n+ mpirun ./traced\n{prompt} mpirun -n 2 ./a\n"
    assert commands_in(loaded(here, pasted)["session.txt"]) == ["make", "mpirun -n 2 ./a"]


@pytest.mark.parametrize(
    "script",
    [
        "# mpirun -n 4 ./a\nmpicc a.c\nmpirun -n 2 ./a\n",
        "# mpirun -n 4 ./a\nmake check\n",
        "for n in 1 2; do mpirun -n $n ./a\ndone # mpirun -n 4 ./a\n",
        'mpicc a.c\necho "usage:\n  $ ./run.sh N"\nmpirun ./a\n',
        "if which mpirun; then mpirun ./a; fi\nldd a | grep -q mpi\n! ls core\n",
        "has_gpu() { nvidia-smi; }\nls a\n[ $? = 0 ] && grep -c ok log\n",
    ],
)
def test_a_script_stays_as_it_is(here, script):
    assert runnable(here / "a.sh", script.encode()).script.decode() == script


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("$ cat -n a.f\n     1\t      end\n     2\n     3  c x\n", {"a.f": "      end\n\nc x\n"}),
        ("$ less a.c\nint a;\n$ more b.h\nint b;\n", {"a.c": "int a;\n", "b.h": "int b;\n"}),
        ("$ tail -n +1 *.c\n==> a.c <==\na\n\n==> b.c <==\nb\n", {"a.c": "a\n", "b.c": "b\n"}),
        ("$ more a b\n{0}\na\n{0}\n1\n{0}\nb\n{0}\n2\n".format(":" * 14), {"a": "1\n", "b": "2\n"}),
        (
            "$ cat Makefile\nA = 1\na: a.c\n        cc a.c\n",
            {"Makefile": "A = 1\na: a.c\n\tcc a.c\n"},
        ),
        ("me@box:~$ cat a.c\n{\n}me@box:~$ make\n", {"a.c": "{\n}\n"}),
        ("$ cat a.c\n{\n}$ make\n", {"a.c": "{\n}\n"}),
        ("$ cat a.h a.c\nint a;\n#include <b>\n", {"a.h": "int a;\n", "a.c": "#include <b>\n"}),
        ("$ cat ~/a.c\n/*\n * $ mpicc a.c\n */\n", {"a.c": "/*\n * $ mpicc a.c\n */\n"}),
        ("$ cat > a.c\nint a;\n^D\n", {"a.c": "int a;\n"}),
        ("$ mkdir t && cd t\n$ cat a.c\nint a;\n", {"t/a.c": "int a;\n"}),
        ("$ cd ~/t\n$ cd absent\n$ cat a.c\nint a;\n", {"a.c": "int a;\n"}),
        ("$ mpirun -f hosts ./a\n$ cat hosts\na:2\n$ cat result\n42\n", {"hosts": "a:2\n"}),
        ("$ ./gen > a.c\n$ cat a.c\nint a;\n", {}),
        ("$ cat ../a.in\nint a;\n$ cat /etc/hosts\nx\n$ cat ~/.bashrc\nx\n$ less b.c\n", {}),
        ("$ cat a.c\ncat: a.c: No such file or directory\n", {}),
    ],
)
def test_what_a_viewer_shows_is_a_file_unless_the_session_made_it(here, shown, expected):
    files = loaded(here, f"{shown}$ mpirun ./a\n")
    assert {name: files[name].decode() for name in files if name != "session.txt"} == expected


@pytest.mark.parametrize(
    ("shown", "used", "warning"),
    [
        ("int     a;", "int\ta;\n", ""),
        ("int b;", "int b;\n", "session.txt:1 (`cat a.c`) shows another a.c"),
        ("int a\n...", "int\ta;\n", "session.txt:1 (`cat a.c`) shows a part of a.c"),
    ],
)
def test_a_file_beside_the_session_is_used_unless_it_differs(here, shown, used, warning):
    (here / "a.c").write_text("int\ta;\n")
    files = loaded(here, f"$ cat a.c\n{shown}\n$ mpicc a.c\n")
    assert files["a.c"].decode() == used
    assert [each[: len(warning)] for each in files.warnings] == ([warning] if warning else [])


def test_a_shown_source_takes_its_header_along_and_follows_its_edits(here):
    (here / "a.h").write_text("")
    session = (
        '$ cat a.c\n#include "a.h"\n$ wc -l < a.c\n$ vim a.c\n$ cat a.c\n1\n2\n$ wc -l < a.c\n'
    )
    files = loaded(here, session)
    (here / "copy").mkdir()
    files.write_to(here / "copy")
    ran = subprocess.run(["bash", "session.txt"], cwd=here / "copy", capture_output=True, text=True)
    assert ("a.h" in files, ran.stdout.split()) == (True, ["1", "2"])


def test_a_prompt_is_found_behind_output_that_has_no_line_end(here):
    text = "[me@a b]$ ./a\ndone[me@a b]$ ./b\n^C[me@a c]$ make\n"
    assert commands_in(loaded(here, text)["session.txt"]) == ["./a", "./b", "make"]


def test_what_is_interactive_is_left_out_and_other_shells_are_translated(here):
    typed = ["ssh me@cluster", "vim a.c", "mpirun -n^C", "setenv A 1", "set -x B 2", "sudo -i"]
    typed += ["srun -N 2 --pty bash", "exit", "echo $?", "ssh n1 mpirun ./a"]
    text = "".join(f"me@box:~$ {each}\n" for each in typed) + "# mpiexec .\\a\n"
    kept = ["export A=1", "export B=2", "salloc -N 2", "ssh n1 mpirun ./a", "mpiexec ./a"]
    assert commands_in(loaded(here, text)["session.txt"]) == kept


@pytest.mark.parametrize(
    "line",
    [
        *("ompi_info --all | grep -i absent", "mpichversion", "uname --absent", "nvidia-smi"),
        *("which absent && absent --version", "ldd ./absent 2>&1 | head", "ls absent", "echo $?"),
        *("cat /etc/absent-release  # which?", "git log -1", "pip list | grep absent > list"),
        *("V=$(mpichversion | head -1)", "/opt/absent/bin/mpirun --version", "module list"),
    ],
)
@pytest.mark.parametrize("prompt", ["", "$ "])
def test_a_description_never_decides_the_status(here, line, prompt):
    def status_of(*lines):
        script = runnable(here / "a.sh", "".join(f"{prompt}{each}\n" for each in lines).encode())
        return subprocess.run(["bash", "-c", script.script], capture_output=True).returncode

    assert status_of("set -eo pipefail", line, "touch ran", line) == 0
    assert (here / "ran").exists()
    assert status_of("(exit 3)", line, line) == 3


def test_a_description_is_harmless_in_a_block_and_still_prints(here):
    script = "set -e\nif true; then ls absent; fi\nfor a in 1; do true && ls absent; done\n"
    script += "cc() { printf 2; }; uname --absent && cc a.c; which absent && cc b.c\n"
    script += "set +e; (exit 3)\necho $?\n"
    made = runnable(here / "a.sh", script.encode()).script
    ran = subprocess.run(["bash", "-c", made], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (3, "23\n")
    assert runnable(here / "a.sh", made).script == made
