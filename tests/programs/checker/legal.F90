! Legal uses of what Fortran's bindings do without the C procedures. The checker must say nothing.
module state
#ifdef F08
  use mpi_f08
#define HANDLE(kind) type(kind)
#else
  use mpi
#define HANDLE(kind) integer
#endif
  implicit none
  HANDLE(MPI_Request) :: pending
  integer, asynchronous :: received
  integer :: rank
contains
  ! MPI_Finalize calls this. Rank 1 waits for rank 0, which takes its time.
  subroutine finish(comm, key, attribute, extra, error)
    HANDLE(MPI_Comm) :: comm
    integer :: key, error
    integer(MPI_ADDRESS_KIND) :: attribute, extra
    if (rank == 0) then
      call sleep(3)
      call MPI_Send(rank, 1, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error)
    end if
    call MPI_Wait(pending, MPI_STATUS_IGNORE, error)
  end subroutine
end module

program legal
  use state
  implicit none
  integer :: key, error, source, i, integers(3), values(4)
  integer(MPI_ADDRESS_KIND) :: zero = 0, addresses(2)
  HANDLE(MPI_Datatype) :: pair, whole, found(2)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)

  call MPI_Type_contiguous(2, MPI_INTEGER, pair, error)
  call MPI_Type_create_struct(2, [1, 1], [zero, zero + 8], [pair, pair], whole, error)
  call MPI_Type_get_contents(whole, 3, 2, 2, integers, addresses, found, error)
  do i = 1, 2
    call MPI_Type_free(found(i), error)
  end do
  call MPI_Type_commit(pair, error)
  values = 0
  call MPI_Bcast(values, 2, pair, 0, MPI_COMM_WORLD, error)
  call MPI_Type_free(pair, error)
  call MPI_Type_free(whole, error)

  source = merge(0, MPI_PROC_NULL, rank == 1)
  call MPI_Irecv(received, 1, MPI_INTEGER, source, 0, MPI_COMM_WORLD, pending, error)
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, key, zero, error)
  call MPI_Comm_set_attr(MPI_COMM_SELF, key, zero, error)
  call MPI_Finalize(error)
end program
