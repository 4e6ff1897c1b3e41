package lockotel_test

import (
	"context"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/locker/locker"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/contrib/lockotel"
)

func Example() {
	recorder := tracetest.NewSpanRecorder() // in place of an exporter
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))

	store := memory.New()
	locks := locker.New(store, locker.WithHook(lockotel.New(provider)))
	defer locks.Close()

	ctx, checkout := provider.Tracer("shop").Start(context.Background(), "checkout")
	err := locks.Do(ctx, "lock:stock:42", func(context.Context) error {
		store.Lose("lock:stock:42") // as an eviction would
		return nil
	})
	checkout.End()

	fmt.Println(err != nil)
	for _, span := range recorder.Ended() {
		fmt.Printf("%s: %s\n", span.Name(), span.Status().Code)
	}
	// Output:
	// true
	// lock wait: Unset
	// lock hold: Error
	// checkout: Unset
}
