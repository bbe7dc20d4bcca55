program hello
  use mpi_f08
  implicit none
  include 'body.inc'
end program hello
