// A service that uses OpenTelemetry's SDK. /checkout calls its own /stock, and then the URL that is
// its second argument. The first is where to listen.
package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

func checkout(reply http.ResponseWriter, request *http.Request) {
	client := http.Client{Transport: otelhttp.NewTransport(http.DefaultTransport)}
	for _, url := range []string{"http://" + os.Args[1] + "/stock", os.Args[2]} {
		onward, _ := http.NewRequestWithContext(request.Context(), "GET", url, nil)
		answer, err := client.Do(onward)
		if err != nil {
			http.Error(reply, err.Error(), http.StatusBadGateway)
			return
		}
		io.Copy(reply, answer.Body)
		answer.Body.Close()
	}
}

func stock(reply http.ResponseWriter, request *http.Request) {
	time.Sleep(120 * time.Millisecond)
	io.Copy(reply, request.Body)
}

func main() {
	exporter, err := otlptracehttp.New(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	otel.SetTracerProvider(sdk.NewTracerProvider(sdk.WithBatcher(exporter)))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	http.HandleFunc("/checkout", checkout)
	http.HandleFunc("/stock", stock)
	log.Fatal(http.ListenAndServe(os.Args[1], otelhttp.NewHandler(http.DefaultServeMux, "front")))
}
