! Drives the exported moist model, on another grid than it was exported with, and compares every bit with
! Python's. moist_transport_export.py says how to build it.
program cloud
  use moist
  implicit none
  integer(c_int64_t), parameter :: halo = 2
  real(c_double), parameter :: length = 2d4, top = 3d3
  integer(c_int64_t) :: nx, ny, nz, steps, i, j, n
  integer(c_int64_t), allocatable :: sources(:, :), targets(:, :)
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

  ! The periodic halo: each of its points, and the point that it copies. They count from 0, as in Python.
  n = (nx + 2*halo)*(ny + 2*halo) - nx*ny
  allocate (sources(2, n), targets(2, n))
  n = 0
  do j = -halo, ny + halo - 1
    do i = -halo, nx + halo - 1
      if (i >= 0 .and. i < nx .and. j >= 0 .and. j < ny) cycle
      n = n + 1
      targets(:, n) = [i, j] + halo
      sources(:, n) = [modulo(i, nx), modulo(j, ny)] + halo
    end do
  end do

  ! On the grid of the export, the first three lines of arguments would be all.
  time = 0
  call moist_run(air_heat=q(:, :, :, 1), air_tracers_vapour=q(:, :, :, 2), air_tracers_cloud=q(:, :, :, 3), &
                 air_tracers_smoke=q(:, :, :, 4), air_winds_u=u, air_winds_v=v, air_winds_w=w, &
                 air_time=time, steps=steps, dt=dt, status=status, &
                 self_transport_grid_extent_0=nx, self_transport_grid_extent_1=ny, &
                 self_transport_grid_routes_0_outgoing=sources, self_transport_grid_routes_0_incoming=targets, &
                 domain_0=nx, domain_1=ny, domain_2=nz, self_transport_outflow=outflow, &
                 self_transport_dx=length/nx, self_transport_dz=top/nz, self_physics_diffusion_dz=top/nz, &
                 self_physics_diffusion_diffusivity=diffusivity, &
                 self_physics_condensation_height=height, self_physics_condensation_pressure=pressure)
  if (status /= 0) then
    print "(a)", moist_message()
    error stop
  end if

  print "(f6.1, a, f6.3, a)", time/60, " min: densest cloud", 1d3*maxval(q(1:nx, 1:ny, :, 3)), " g/kg"
  if (time /= expected_time .or. any(transfer(q, [n]) /= transfer(expected, [n]))) error stop "Python differs"
  print "(a)", "every bit is as in Python"
end program
