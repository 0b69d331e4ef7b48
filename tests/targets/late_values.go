// Go strings in registers, in memory and as results, in calls whose stack moves.
package main

import (
	"strings"
	"time"
)

type order struct {
	id    int
	owner string
}

//go:noinline
func grow(depth int) int {
	var frame [128]int
	frame[depth%128] = depth
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + frame[7]
}

//go:noinline
func look(name string, o *order) string {
	grow(200)
	time.Sleep(20 * time.Millisecond)
	o.owner = "after"
	return "found"
}

func main() {
	for _, name := range []string{"apple pie"[:5], "", strings.Repeat("x", 600)} {
		done := make(chan bool)
		go func(name string) {
			look(name, &order{1, "before"})
			done <- true
		}(name)
		<-done
	}
}
