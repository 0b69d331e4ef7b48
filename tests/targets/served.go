// Serves HTTP/1, TLS and HTTP/2. For each line of input it sends itself a concurrent load, and
// prints what its client knows of every request.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"time"
)

func handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hijacked" {
		time.Sleep(60 * time.Millisecond)
		connection, _, _ := w.(http.Hijacker).Hijack()
		time.Sleep(150 * time.Millisecond)
		connection.Close()
	} else if strings.HasPrefix(r.URL.Path, "/slow") {
		r.URL.Path = "/rewritten"
		r.RemoteAddr = "192.0.2.1:80"
		time.Sleep(120 * time.Millisecond)
		if r.Method == "POST" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
}

func send(server *httptest.Server, method, path string, id, headers int) {
	request, _ := http.NewRequest(method, server.URL+path+"?token=secret", nil)
	trace := "none"
	if headers > 0 {
		trace = fmt.Sprintf("%032x", id)
		request.Header.Set("traceparent", "00-"+trace+"-00000000000000ab-01")
	}
	for i := 1; i < headers; i++ {
		request.Header.Set(fmt.Sprintf("X-Filler-%02d", i), "secret")
	}
	start, status, protocol := time.Now(), 0, "none"
	if reply, err := server.Client().Do(request); err == nil {
		io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
		status, protocol = reply.StatusCode, reply.Proto
	}
	fmt.Println(method, path, trace, time.Since(start).Nanoseconds(), status, protocol, server.URL)
}

func main() {
	handler := http.HandlerFunc(handle)
	http2 := httptest.NewUnstartedServer(handler)
	http2.EnableHTTP2 = true
	http2.StartTLS()
	servers := []*httptest.Server{httptest.NewServer(handler), httptest.NewTLSServer(handler), http2}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		var clients sync.WaitGroup
		for client := 0; client < 12; client++ {
			clients.Add(1)
			go func(client int) {
				defer clients.Done()
				server, headers := servers[client%3], []int{0, 1, 12, 60}[client%4]
				for i := 1; i <= 20; i++ {
					id, method, kind := client*100+i, "GET", "fast"
					if i%10 == 5 {
						method, kind = []string{"GET", "POST"}[i/10], "slow"
					}
					send(server, method, fmt.Sprintf("/%s/%d", kind, id), id, headers)
				}
			}(client)
		}
		send(servers[0], "POST", "/hijacked", 0, 0)
		clients.Wait()
	}
}
