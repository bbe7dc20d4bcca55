! Exit 0 if all is well, 1 if a check fails, 77 to skip.
program main
  use mpi
  implicit none
  integer :: rank, ranks, total, expected, ierror

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)

  call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  expected = ranks * (ranks - 1) / 2
  if (total /= expected) print '(a, i0, a, i0)', 'WRONG: expected ', expected, ', got ', total

  call MPI_Finalize(ierror)
  if (total /= expected) stop 1
end program main
