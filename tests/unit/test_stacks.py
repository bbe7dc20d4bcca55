import pytest

from matrix.runner.nodes.stacks import parse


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
