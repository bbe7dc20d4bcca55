! Shows that this compiler can read the build's module and that formatted output works. A
! mismatched libgfortran dies in the first write, which would pass for a crash of the MPI.
program probe
  use iso_fortran_env, only: compiler_version
#ifdef USE_MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: ranks, status

  call MPI_Init(status)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, status)
  write (*, '(a, i0)') 'fact size=', ranks
  write (*, '(2a)') 'fact compiler=Fortran, ', compiler_version()
  call MPI_Finalize(status)
end program probe
