"""Pasted sessions, and the commands that only describe a machine."""

import subprocess

import pytest

from matrix.inputs.reproducers import load_reproducer
from matrix.inputs.transcripts import runnable
from matrix.runner.launch.records import read_notes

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
        *("ls /usr/lib | grep absent", "ls $MPI_HOME/bin | grep absent", "ls absent | head"),
    ],
)
@pytest.mark.parametrize("prompt", ["", "$ "])
def test_a_description_never_decides_the_status(here, line, prompt):
    def status_after(*lines):
        return status_of(here, "".join(f"{prompt}{each}\n" for each in lines))

    assert status_after("set -eo pipefail", line, "touch ran", line) == 0
    assert (here / "ran").exists()
    assert status_after("(exit 3)", line, line) == (3 if prompt else 0)
    assert status_after("id | grep -q absent", line) == status_after("[ 1 = 2 ]", line) == 1


def test_a_description_is_harmless_in_a_block_and_still_prints(here):
    script = "set -e\nif true; then ls absent; fi\nfor a in 1; do true && ls absent; done\n"
    script += "cc() { printf 2; }; uname --absent && cc a.c; which absent && cc b.c\n"
    script += "set +e; (exit 3)\necho $?\n"
    made = runnable(here / "a.sh", script.encode()).script
    ran = subprocess.run(["bash", "-c", made], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "23\n")
    assert runnable(here / "a.sh", made).script == made


def status_of(here, text):
    script = runnable(here / "a.sh", text.encode()).script
    return subprocess.run(["bash", "-c", script], capture_output=True).returncode


@pytest.mark.parametrize(
    ("line", "check"),
    [
        *(("N=$(nproc)", '[ "$N" ]'), ("export S=$(which sh)", '[ "$S" ]')),
        *(('uname > "f"', "[ -s f ]"), ("uname >> $F", "[ -s f ]"), ("id | tee $F", "[ -s f ]")),
    ],
)
def test_a_session_keeps_a_description_that_it_stores(here, line, check):
    assert status_of(here, f"$ F=f\n$ {line}\n$ {check}\n") == 0


@pytest.mark.parametrize(
    "line", ["A=2 mpirun -n 2 ./a", "aprun -n 2 ./a", "srun hostname", "A='b c' nice ibrun a"]
)
def test_a_launch_in_a_comment_is_no_root_session(here, line):
    script = f"# mpirun -n 4 ./old\n{line}\n".encode()
    assert runnable(here / "a.sh", script).script == script


def test_a_root_session_may_have_its_launchers_complaints(here):
    text = "# A=1 mpirun a\nrank=0 size=2\nmpirun noticed that process rank 0 exited\n"
    assert commands_in(loaded(here, text)["session.txt"]) == ["A=1 mpirun a"]


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        *(("{} ^C", "{}"), ("{}^C^C", "{}"), ("gdb -q --args {}", "{}"), ("watch -n 1 {}", "{}")),
        *(("script -qc '{}' log", "bash -c '{}'"), ("sudo su - me -c '{}'", "bash -c '{}'")),
        ("watch -d '{} | tail'", "bash -c '{} | tail'"),
    ],
)
def test_a_launch_runs_without_what_is_interactive_around_it(here, typed, run):
    text = f"$ {typed.format(COMMANDS[1])}\n# ranks: 2\n$ watch 'ps | grep mpirun'\n"
    assert commands_in(loaded(here, text)["session.txt"]) == [run.format(COMMANDS[1])]


@pytest.mark.parametrize(
    "typed", ["docker run -it os mpirun ./a", "tmux new 'mpirun ./a'", "gdb mpirun\n(gdb) r ./a"]
)
def test_a_launch_that_is_left_out_is_noted_as_refused(here, monkeypatch, typed):
    monkeypatch.setenv("MPI_MATRIX_UNSTARTED", str(here / "notes"))
    status_of(here, f"$ true\n$ {typed}\n")
    ((kind, note),) = read_notes(here / "notes")
    assert kind == "refused" and note.text.startswith(f"a.sh:2 (`{typed.splitlines()[0]}`)")


@pytest.mark.parametrize(
    "line",
    [
        *("ls -l out | grep --quiet 4096", "uname | grep -w -q absent", "id | egrep -q absent"),
        *("ls o* | wc -l | grep 4", "ls out | awk '{exit 1}'", "n=$(stat -c %s absent)"),
        *("uname | awk '{exit 1}'", "du $PWD/out | grep absent"),
    ],
)
def test_a_check_counts_though_it_begins_as_a_description(here, line):
    assert status_of(here, f"set -e\ntouch out\n{line}\ntrue\n") == 1


@pytest.mark.parametrize("line", ["grep -i error log", "[ -f core ] && echo dumped"])
@pytest.mark.parametrize("form", ["touch log\n{}\nls -l\n", "$ touch log\n$ {}\n$ ls\n$ cat log\n"])
def test_what_exits_0_as_written_still_does(here, line, form):
    assert status_of(here, form.format(line)) == 0


def test_output_that_looks_like_another_prompt_is_not_run(here):
    text = "$ ./a\nrank0@node1: 100% done\n[0@node1] > sent\n% Total time\n  %   cumulative  self\n"
    text += "% time     seconds\n$ ssh box\nme@box ~ % prepare\nroot@box:~# valgrind mpirun a\n"
    assert commands_in(loaded(here, text)["session.txt"]) == ["./a", "prepare", "valgrind mpirun a"]


def test_data_that_only_a_later_launch_names_is_its_input(here):
    text = "$ mpirun ./a out\n$ cat in2\n2\n$ cat out\n3\n$ mpirun ./a --in=./in2 out\n"
    files = loaded(here, text)
    assert (files["in2"], "out" in files) == (b"2\n", False)
    assert "session.txt:2" in files.warnings[0]


@pytest.mark.parametrize("names", ["a**.c", "'' b", "''", ". b", "a" * 300])
def test_any_name_may_be_shown(here, names):
    assert b"\nmpirun ./a" in loaded(here, f"$ cat {names}\n3\n$ mpirun ./a\n")["session.txt"]
