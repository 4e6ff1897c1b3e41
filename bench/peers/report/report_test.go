package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const output = `goos: linux
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=1-2   10  5 ns/op  900 cycles/s  12 cpu-µs/cycle
BenchmarkManyKeys/added=0ms/library=floor/client=redisv9/round=1-2   10  5 ns/op  100 cycles/s  3 cpu-µs/cycle
BenchmarkManyKeys/added=0ms/library=floor/client=redigo/round=1-2    10  5 ns/op  6 cpu-µs/cycle
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=2-2   10  5 ns/op  100 cycles/s
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=3-2   10  5 ns/op  200 cycles/s
BenchmarkHandOff/added=1ms/library=locker/client=redigo/round=1-2    10  1.256 median-ms
BenchmarkManyKeys/added=0ms/library=redsync/client=redigo/round=1-2  10  40 cycles/s
BenchmarkManyKeys/added=0ms/library=redsync/client=rueidis/round=1-2 10  80 cycles/s
BenchmarkOneCaller/added=0ms/library=locker/client=redigo/round=1-2   10  9 cycles/s
BenchmarkOneCaller/added=0ms/library=redsync/client=redigo/round=1-2  10  10 cycles/s
BenchmarkOneCaller/added=0ms/library=redsync/client=rueidis/round=1-2 10  20 cycles/s
BenchmarkPause/client=redigo-2   1  0 lost
BenchmarkPause/client=redigo-2   1  7 lost
BenchmarkPause/client=redigo-2   1  0 lost
PASS
`

func TestTablesHaveMedians(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	near, far, _ := strings.Cut(tables(res), "| 1ms added |")
	assert.Contains(t, near, "| locker on redigo | 200 | 12.0 | 9 |")
	assert.Contains(t, far, "|  | 1.26 |\n")
}

func TestRatiosAreToTheRightPeer(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	assert.Contains(t, tables(res), "| 256 keys, cycles/s | the best peer | 2.50× |", "the floor is no peer")
	assert.Contains(t, tables(res), "| the floor on the same client | 2.00× |")
	assert.Contains(t, tables(res), "| One caller, cycles/s | redsync on the same client, or on rueidis for valkeygo | 0.90× |")
}

func TestALossInAnyRunShows(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	assert.Contains(t, tables(res), "locks lost | 7 |")
}

func TestBarsAreToScale(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	var svg struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(res)), &svg))
	require.Len(t, svg.Bars, 7)
	assert.InDelta(t, 2*svg.Bars[1].Width, svg.Bars[0].Width, 0.1)
}

func TestEachPanelHasItsOwnPlace(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	var svg struct {
		Panels []struct {
			Place string `xml:"transform,attr"`
		} `xml:"g"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(res)), &svg))
	places := make(map[string]bool)
	for _, panel := range svg.Panels {
		places[panel.Place] = true
	}
	assert.Len(t, places, len(charted))
}

func TestInputWithoutResultsIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader("FAIL\n"))
	assert.ErrorContains(t, err, "no results")
}
