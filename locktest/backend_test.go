package locktest_test

import (
	"context"
	"reflect"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/locker/locker/backend"
	"github.com/locker/locker/backend/memory"
	"github.com/locker/locker/locktest"
)

func TestClientsHaveTheFeaturesOfMemory(t *testing.T) {
	store := locktest.New(t)
	got := reflect.ValueOf(store.BackendOf(store.Client()).Features())
	for field, want := range reflect.ValueOf(memory.New().Features()).Fields() {
		assert.Equal(t, want.IsZero() || field.Name == "Batch", got.FieldByIndex(field.Index).IsZero(), field.Name)
	}
}

// This fails when Features gains an operation that the link lets through.
func TestCutOffStopsEveryOperation(t *testing.T) {
	inFakeTime(t, func(t *testing.T, store *locktest.Store) {
		locks := store.Client()
		link := store.BackendOf(locks)
		store.CutOff(locks)

		operations := make(map[string]reflect.Value)
		for method := range reflect.TypeFor[backend.Backend]().Methods() {
			operations[method.Name] = reflect.ValueOf(link).MethodByName(method.Name)
		}
		delete(operations, "Features")
		for field, value := range reflect.ValueOf(link.Features()).Fields() {
			if value.Kind() != reflect.Bool && !value.IsZero() {
				require.Equal(t, reflect.Func, value.Kind(), "%s may hold operations that this test does not try", field.Name)
				operations[field.Name] = value
			}
		}

		other := store.Client()
		for name, operation := range operations {
			var failed, heard atomic.Bool
			note := func(values []reflect.Value) {
				var err error
				if len(values) > 0 {
					err, _ = reflect.TypeAssert[error](values[len(values)-1])
				}
				if err != nil {
					failed.Store(assert.ErrorIs(t, err, backend.ErrNotApplied, name))
				} else {
					heard.Store(true)
				}
			}
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				if results := operation.Call(arguments(ctx, operation.Type(), note)); len(results) > 0 {
					note(results)
				}
			}()
			synctest.Wait()
			lock := hold(t.Context(), t, other, "k") // something for a listener to hear
			require.NoError(t, other.Break(t.Context(), "k"))
			lock.Unlock()
			cancel()
			synctest.Wait()
			assert.False(t, heard.Load(), "%s reached the store", name)
			assert.True(t, failed.Load() || operation.Type().NumOut() == 0, "%s did not fail", name)
		}
	})
}

// arguments makes some for an operation. Its callbacks go to note.
func arguments(ctx context.Context, operation reflect.Type, note func([]reflect.Value)) (args []reflect.Value) {
	for in := range operation.Ins() {
		switch in.Kind() {
		case reflect.Interface:
			args = append(args, reflect.ValueOf(ctx))
		case reflect.Func:
			args = append(args, reflect.MakeFunc(in, func(values []reflect.Value) []reflect.Value {
				note(values)
				return nil
			}))
		case reflect.Slice:
			args = append(args, reflect.MakeSlice(in, 1, 1))
		case reflect.String:
			args = append(args, reflect.ValueOf("k"))
		default:
			args = append(args, reflect.Zero(in))
		}
	}
	return args
}
