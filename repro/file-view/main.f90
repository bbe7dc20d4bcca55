! Each rank sets a file view at its own offset and writes six reals. Then rank 0 reads the
! file back without MPI. With the argument "offsets" there is no view: the control.
program file_view
  implicit none
  include 'mpif.h'
  integer, parameter :: count = 6
  character(*), parameter :: path = 'file-view.dat'
  character(16) :: mode
  integer :: rank, ranks, file, real_size, ierror, i, bad
  integer :: status(MPI_STATUS_SIZE), mine(1)
  integer, allocatable :: counts(:)
  integer(MPI_OFFSET_KIND) :: offset
  real :: values(count)

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  call get_command_argument(1, mode)
  ! Errors on files return by default, and would go unseen.
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL, ierror)

  allocate (counts(ranks))
  mine = count
  call MPI_Allgather(mine, 1, MPI_INTEGER, counts, 1, MPI_INTEGER, MPI_COMM_WORLD, ierror)
  call MPI_Type_size(MPI_REAL, real_size, ierror)
  offset = sum(counts(1:rank)) * real_size
  values = [(real(i), i = 1, count)]

  call MPI_File_open(MPI_COMM_WORLD, path, ior(MPI_MODE_CREATE, MPI_MODE_WRONLY), &
                     MPI_INFO_NULL, file, ierror)
  if (mode == 'offsets') then
    call MPI_File_write_at(file, offset, values, count, MPI_REAL, status, ierror)
  else
    call MPI_File_set_view(file, offset, MPI_REAL, MPI_REAL, 'native', MPI_INFO_NULL, ierror)
    call MPI_File_write(file, values, count, MPI_REAL, status, ierror)
  end if
  call MPI_File_sync(file, ierror)
  call MPI_Barrier(MPI_COMM_WORLD, ierror)
  call MPI_File_sync(file, ierror)
  call MPI_File_close(file, ierror)
  call MPI_Barrier(MPI_COMM_WORLD, ierror)

  bad = 0
  if (rank == 0) call check_file()
  call MPI_Finalize(ierror)
  if (bad /= 0) stop 1

contains

  subroutine check_file()
    real :: found(count)
    integer :: writer, bytes
    integer, parameter :: dont_need = 4
    interface
      function posix_fadvise(fd, offset, length, advice) bind(C)
        use iso_c_binding
        integer(c_int) :: posix_fadvise
        integer(c_int), value :: fd, advice
        integer(c_int64_t), value :: offset, length
      end function posix_fadvise
    end interface

    open (10, file=path, access='stream', form='unformatted', status='old', action='read')
    ! An NFS client may still hold a page from before the other node wrote to it.
    ierror = posix_fadvise(fnum(10), 0_8, 0_8, dont_need)
    inquire (10, size=bytes)
    if (bytes /= ranks * count * real_size) then
      print '(a, i0, a, i0)', 'WRONG: expected a file of ', ranks * count * real_size, &
        ' bytes, got ', bytes
      bad = 1
      return
    end if
    do writer = 0, ranks - 1
      read (10) found
      if (any(found /= values)) then
        print '(a, i0, a, 6(1x, g0.2))', 'WRONG: expected 1 to 6 from rank ', writer, ', got', found
        bad = 1
      end if
    end do
    if (bad == 0) print '(a, i0, a)', 'expected and got 1 to 6 from each of ', ranks, ' ranks'
  end subroutine check_file

end program file_view
