! Drives the exported moist model, on another grid than it was exported with, and compares every bit with
! Python's. moist_transport_export.py says how to build it.
program cloud
  use moist
  implicit none
  real(c_double), parameter :: length = 2d4, top = 3d3
  integer(c_int64_t) :: nx, ny, nz, steps
  real(c_double), allocatable :: u(:, :, :), v(:, :, :), w(:, :, :), q(:, :, :, :), expected(:, :, :, :)
  real(c_double), allocatable :: outflow(:, :, :), diffusivity(:), height(:), pressure(:)
  real(c_double) :: dt, time, expected_time
  character(len=4096) :: path
  integer :: file, status

  call get_command_argument(1, path)
  open (newunit=file, file=path, access="stream", status="old", action="read")
  read (file) nx, ny, nz, steps, dt
  allocate (diffusivity(0:nz), height(nz), pressure(nz))
  allocate (u(-1:nx + 3, -1:ny + 2, nz), v(-1:nx + 2, -1:ny + 3, nz), w(-1:nx + 2, -1:ny + 2, 0:nz))
  allocate (q(-1:nx + 2, -1:ny + 2, nz, 4), expected(-1:nx + 2, -1:ny + 2, nz, 4), outflow(-1:nx + 2, -1:ny + 2, nz))
  read (file) diffusivity, height, pressure, u, v, w, q, expected_time, expected

  ! On the grid of the export, the first three lines of arguments would be all.
  time = 0
  call moist_run(air_heat=q(:, :, :, 1), air_tracers_vapour=q(:, :, :, 2), air_tracers_cloud=q(:, :, :, 3), &
                 air_tracers_smoke=q(:, :, :, 4), air_winds_u=u, air_winds_v=v, air_winds_w=w, &
                 air_time=time, steps=steps, dt=dt, update_halo=periodic, status=status, &
                 self_transport_grid_extent_0=nx, self_transport_grid_extent_1=ny, &
                 domain_0=nx, domain_1=ny, domain_2=nz, self_transport_outflow=outflow, &
                 self_transport_dx=length/nx, self_transport_dz=top/nz, self_physics_diffusion_dz=top/nz, &
                 self_physics_diffusion_diffusivity=diffusivity, &
                 self_physics_condensation_height=height, self_physics_condensation_pressure=pressure)
  if (status /= 0) then
    print "(a)", moist_message()
    error stop
  end if

  print "(f6.1, a, f6.3, a)", time/60, " min: densest cloud", 1d3*maxval(q(1:nx, 1:ny, :, 3)), " g/kg"
  if (time /= expected_time .or. any(transfer(q, [nx]) /= transfer(expected, [nx]))) error stop "Python differs"
  print "(a)", "every bit is as in Python"
contains
  ! A model on several ranks would call MPI here.
  subroutine periodic(field, width, stagger_i, stagger_j)
    real(c_double), intent(inout) :: field(:, :, :)
    integer(c_int64_t), intent(in) :: width, stagger_i, stagger_j

    field(:width, :, :) = field(nx + 1:nx + width, :, :)
    field(nx + width + 1:, :, :) = field(width + 1:2*width + stagger_i, :, :)
    field(:, :width, :) = field(:, ny + 1:ny + width, :)
    field(:, ny + width + 1:, :) = field(:, width + 1:2*width + stagger_j, :)
  end subroutine
end program
