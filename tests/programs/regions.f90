! Spends its time in an OpenMP region of a module's procedure.
module solver
contains
  subroutine solve(total)
    real(8) :: total
    integer :: i
    !$omp parallel do reduction(+:total)
    do i = 1, 100000000
      total = total + sqrt(real(i, 8))
    end do
  end subroutine
end module

program main
  use solver
  real(8) :: total = 0
  call solve(total)
  print *, total
end program
