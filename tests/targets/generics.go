// Each way to call a generic function. It prints how many calls each one got.
package main

import (
	"fmt"
	"time"
)

var calls = map[string]int{}

//go:noinline
func note(name string) {
	calls[name]++
	time.Sleep(30 * time.Millisecond)
}

type Shelf[T any] struct{ item T }

//go:noinline
func (s *Shelf[T]) Take() T { note("main.(*Shelf).Take"); return s.item }

//go:noinline
func (s Shelf[T]) Look() T { note("main.Shelf.Look"); return s.item }

func (s Shelf[T]) Inlined() T { note("inlined"); return s.item }

//go:noinline
func Count[K comparable, V any](items map[K][]V) int { note("main.Count"); return len(items) }

//go:noinline
func cold() { note("main.cold") }

type tagged struct {
	Field int `odd:"]"`
}

var (
	pointer interface {
		Take() int
		Look() int
	} = &Shelf[int]{}
	value  interface{ Look() string } = Shelf[string]{}
	count                             = Count[string, [2]int]
	method                            = (&Shelf[*int]{}).Take
)

func main() {
	(&Shelf[int]{}).Take()
	(&Shelf[tagged]{}).Take()
	pointer.Take()
	method()
	Shelf[int]{}.Look()
	pointer.Look()
	value.Look()
	Count(map[int][]*int{})
	count(nil)
	Shelf[int]{}.Inlined()
	cold()
	for name, number := range calls {
		fmt.Println(name, number)
	}
}
