// Spends three quarters of its time in heavy and a quarter in light, both in an inlined function.
package main

func mix(sum, i int) int { return sum + i ^ sum>>3 }

//go:noinline
func heavy(rounds int) (sum int) {
	for i := 0; i < 3*rounds; i++ {
		sum = mix(sum, i)
	}
	return
}

//go:noinline
func light(rounds int) (sum int) {
	for i := 0; i < rounds; i++ {
		sum = mix(sum, i)
	}
	return
}

func main() {
	sum := 0
	for turn := 0; turn < 20; turn++ {
		sum += heavy(5000000) + light(5000000)
	}
	println(sum)
}
