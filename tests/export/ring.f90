! The host's procedures stand for a halo update and a global sum, on an array that is a section.
program host
  use ring
  implicit none
  real(c_double) :: store(24, 2), new(12, 2), time, total
  integer :: status, n

  store = reshape([(n*n, n=1, 48)], shape(store))
  new = 0
  time = 0
  call ring_run(state_q=store(::2, :), state_new=new, state_time=time, steps=3_c_int64_t, &
                wrap=periodic, everywhere=doubled, result=total, status=status)
  if (status /= 0) error stop ring_message()
  print "(es25.17)", total, time, store, new
contains
  subroutine periodic(q, width)
    real(c_double), intent(inout) :: q(:, :)
    integer(c_int64_t), intent(in) :: width

    q(:width, :) = q(size(q, 1) - 2*width + 1:size(q, 1) - width, :)
  end subroutine

  subroutine doubled(part, whole)
    real(c_double), intent(in) :: part
    real(c_double), intent(out) :: whole

    whole = 2*part
  end subroutine
end program
