// A gRPC server, and an h2c one. For each line of input it calls itself: fast and slow unary
// calls, a stream, and a slow HTTP/2 request without TLS.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

const slow = 300 * time.Millisecond

type service struct {
	health.UnimplementedHealthServer
}

func (service) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	time.Sleep(slow)
	return &health.HealthCheckResponse{}, nil
}

func (service) Watch(*health.HealthCheckRequest, health.Health_WatchServer) error {
	time.Sleep(slow)
	return nil
}

// Client 0 sends none. The others' trace IDs are their numbers, among more and more other keys.
func withParent(ctx context.Context, client int) context.Context {
	for i := 0; i < client*client*2; i++ {
		ctx = metadata.AppendToOutgoingContext(ctx, fmt.Sprintf("x-filler-%02d", i), "secret")
	}
	if client == 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "traceparent", fmt.Sprintf("00-%032x-00000000000000ab-01", client))
}

func main() {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	server := grpc.NewServer()
	health.RegisterHealthServer(server, service{})
	go server.Serve(listener)
	connection, _ := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	client, ctx := health.NewHealthClient(connection), context.Background()

	sleep := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(slow) })
	web := httptest.NewServer(h2c.NewHandler(sleep, &http2.Server{}))
	dial := func(network, address string, _ *tls.Config) (net.Conn, error) { return net.Dial(network, address) }
	browser := http.Client{Transport: &http2.Transport{AllowHTTP: true, DialTLS: dial}}

	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); fmt.Println("done") {
		var clients sync.WaitGroup
		for i := 0; i < 4; i++ {
			clients.Add(1)
			go func(i int) {
				defer clients.Done()
				for j := 0; j < 25; j++ {
					client.List(ctx, &health.HealthListRequest{})
				}
				client.Check(withParent(ctx, i), &health.HealthCheckRequest{})
				stream, _ := client.Watch(ctx, &health.HealthCheckRequest{})
				stream.Recv()
			}(i)
		}
		browser.Get(web.URL + "/h2c?secret")
		clients.Wait()
		browser.CloseIdleConnections()
	}
}
