import pytest

from matrix.runner.nodes.stacks import crash_place_of, parse, place_of


def stack(*frames):
    lines = [
        f"#{number}  0x{0x1000 + number:016x} {frame.replace(' ', chr(10) + '    ')}"
        for number, frame in enumerate(frames)
    ]
    return "PID 7 - process\nTID 7:\n" + "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("frames", "call"),
    [
        (["opal_progress", "ompi_request_default_wait", "PMPI_File_read_all"], "MPI_File_read_all"),
        (["PMPI_Waitall", "ADIOI_R_Exchange_data", "MPI_File_read_all"], "MPI_File_read_all"),
        (["PMPI_Recv", "pmpi_recv_"], "MPI_Recv"),
        (["PMPI_Recv", "mpi_recv_f08ts_"], "MPI_Recv"),
        (["usleep", "ompi_mpi_finalize"], "MPI_Finalize"),
    ],
)
def test_the_outermost_call_is_named_with_the_reproducers_line(frames, call):
    found = parse(stack(*frames, "mpi_helper /w/main.c:88:5", "main /w/main.c:9:1"), ["main.c"])
    (found,) = found["threads"]
    assert (found["call"], found["line"]) == (call, "main.c:88")
    assert found["returns_to"] == 0x1000 + len(frames)


@pytest.mark.parametrize(
    ("inside", "waits"),
    [
        ("cos", ""),
        ("pause", ""),
        ("pthread_cond_wait", ""),
        ("clock_nanosleep", "sleep"),
        ("epoll_wait", "outside"),
        ("wait4", "outside"),
    ],
)
def test_outside_mpi_the_kind_of_wait_is_known(inside, waits):
    (found,) = parse(stack(inside, "main /w/main.c:9:1"), ["main.c"])["threads"]
    assert (found["call"], found["function"], found["waits"]) == ("", inside, waits)
    assert found["returns_to"] == 0x1001


def test_a_callback_from_the_mpi_is_the_programs_own_code():
    frames = ["cos", "my_sum /w/main.c:4:1", "PMPI_Allreduce", "main /w/main.c:9:1"]
    (found,) = parse(stack(*frames), ["main.c"])["threads"]
    assert (found["call"], found["line"]) == ("", "main.c:4")


def test_a_file_of_a_debug_library_is_not_the_reproducers_file_of_that_name():
    text = (
        "TID 7:\n#0  0x01 PMPI_Barrier - /opt/mpi/lib/libmpi.so.12\n    src/barrier.c:139:12\n"
        "#1  0x02 main - /work/program\n    /work/barrier.c:3:9\n"
    )
    found = parse(text, ["barrier.c"])
    (thread,) = found["threads"]
    assert (thread["call"], thread["line"]) == ("MPI_Barrier", "barrier.c:3")
    assert "PMPI_Barrier\n    src/barrier.c:139" in found["text"]


def test_a_stack_is_cut_if_unwinding_failed_short_of_the_program():
    text = (
        "TID 7:\n#0  0xf7f4729a __vdso_clock_gettime64 - [vdso: 7]\n#1  0x1f7c9bb9c\n"
        "TID 8:\n#0  0x01 cos - /lib/libm.so\n#1  0x02 main - /work/program\n"
        "TID 9:\n#0  0x01 epoll_wait - /lib/libc.so\n"
        "eu-stack: dwfl_thread_getframes tid 7 at 0x1f7c9bb9b in ld.so: No DWARF information\n"
        "eu-stack: dwfl_thread_getframes tid 8 at 0x03 in program: No DWARF information found\n"
    )
    threads = parse(text, [])["threads"]
    assert [thread["is_cut"] for thread in threads] == [True, False, False]
    assert threads[0]["function"] == "__vdso_clock_gettime64"


def crash_frames(*frames, base=0x7F0000):
    """Each frame is a name and a module. A name that begins with ! was interrupted by a signal."""
    text = f"PID 7 - process\n{base:#x}-{base + 0x1000:#x} lib\n  [abc]\n  /lib\n  -\nTID 7:\n"
    for number, (name, module) in enumerate(frames):
        mark = "    " if number == 0 or name.startswith("!") else " - 1"
        text += f"#{number}  0x{base + number:016x}{mark} {name.lstrip('!')} - /lib/{module}\n"
        text += "    /w/main.c:4:1\n" if module == "program" else ""
    return crash_place_of(parse(text, ["main.c"])).frames


CALL = [("PMPI_Wait", "libmpi.so.40"), ("main", "program")]


def test_a_crash_has_its_innermost_three_frames_whatever_the_address_layout():
    frames = [("copy.isra.0", "libuct.so.0"), ("", "libmpi.so.40"), ("wait", "libmpi.so.40"), *CALL]
    assert crash_frames(*frames) == ("copy", "libmpi.so.40+0x0", "wait")
    assert crash_frames(*frames, base=0x550000) == crash_frames(*frames)


@pytest.mark.parametrize(
    "innermost",
    [
        [("", "libc.so.6")],
        [("_intel_fast_memcpy", "libmpi.so.12")],
        [("sched_yield", "yield.so")],
        [("raise", "libc.so.6"), ("abort", "libc.so.6"), ("ucs_fatal_error_format", "libucs.so")],
        [("show_stackframe", "libopen-pal.so"), ("!", "libc.so.6"), ("!memset", "libc.so.6")],
    ],
)
def test_frames_in_which_many_crashes_end_are_left_out(innermost):
    assert crash_frames(*innermost, ("unpack", "libmpi.so.40"), *CALL) == ("unpack", "PMPI_Wait")


def test_a_callback_is_among_the_frames_but_a_crash_outside_mpi_has_none():
    assert crash_frames(("my_abort", "program"), *CALL) == ("my_abort", "PMPI_Wait")
    assert crash_frames(("dgemm", "libblas.so"), ("mpi_helper", "program"), CALL[1]) == ()


def test_a_hang_has_no_frames_and_the_text_has_no_modules():
    text = "0x10-0x20 lib\n  -\nTID 7:\n#0  0x11     poll - /libmpi.so\n#1  0x12 - 1 - /libmpi.so\n"
    found = parse(text, [])
    assert place_of(found).frames == () != crash_place_of(found).frames
    assert found["text"] == "TID 7:\n#0  0x11 poll\n#1  0x12\n"
