! Two libraries in one program that traps: on sections, by its own threads, and on the libraries' threads.
program host
  use, intrinsic :: ieee_exceptions
  use ratios
  use awkward
  implicit none
  real(c_double), save :: a(-3:396, 0:299, 4), b(800, 300, 4), expected(400, 300, 4), none(0), total
  real(c_float) :: narrow(3) = 1
  integer :: status, k, failures
  logical :: traps, all_trap

  a = 2
  a(::3, :, :) = 0
  expected = merge(0.5d0, -1d0, a > 0)
  b = 7
  call ratios_run(a, b(::2, :, :), status)
  if (status /= 0 .or. any(b(::2, :, :) /= expected) .or. any(b(2::2, :, :) /= 7)) error stop "sections"

  b = 7
  failures = 0
  all_trap = .true.
  !$omp parallel do private(status, traps) reduction(+:failures) reduction(.and.:all_trap)
  do k = 1, 4
    call ratios_run(a=a(:, :, k:k), b=b(1:400, :, k:k), status=status)
    failures = failures + status
    call ieee_get_halting_mode(ieee_divide_by_zero, traps)
    all_trap = all_trap .and. traps
  end do
  if (failures /= 0 .or. any(b(1:400, :, :) /= expected)) error stop "threads"
  if (.not. all_trap) error stop "a thread has lost its traps"

  call ratios_run(a=b(1:400, :, :), b=b(2:401, :, :), status=status)
  print "(i0, 1x, a)", status, ratios_message()

  call awkward_run(size=narrow, status_2=2_c_int64_t, int=.true._c_bool, d_x=none, d_X_2=a(1:2, 0, 1), &
                   result=total, status=status)
  if (status /= 0 .or. any(narrow /= 2) .or. total /= 4) error stop "names"
end program
