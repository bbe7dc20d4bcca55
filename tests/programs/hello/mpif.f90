program hello
  implicit none
  include 'mpif.h'
  include 'body.inc'
end program hello
