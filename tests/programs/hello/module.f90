program hello
  use mpi
  implicit none
  include 'body.inc'
end program hello
