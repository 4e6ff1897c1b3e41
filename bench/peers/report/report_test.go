package main

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const output = `goos: linux
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=1-2   10  5 ns/op  900 cycles/s
BenchmarkManyKeys/added=0ms/library=floor/client=redisv9/round=1-2   10  5 ns/op  100 cycles/s
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=2-2   10  5 ns/op  100 cycles/s
BenchmarkManyKeys/added=0ms/library=locker/client=redigo/round=3-2   10  5 ns/op  200 cycles/s
BenchmarkHandOff/added=1ms/library=locker/client=redigo/round=1-2    10  1.256 median-ms
PASS
`

func TestTablesHaveMedians(t *testing.T) {
	res, err := parse(strings.NewReader(output))
	require.NoError(t, err)
	near, far, _ := strings.Cut(tables(res), "| 1ms added |")
	assert.Contains(t, near, "| locker on redigo | 200 |  |")
	assert.Contains(t, far, "|  | 1.26 |\n")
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
	require.Len(t, svg.Bars, 2)
	assert.InDelta(t, 2*svg.Bars[1].Width, svg.Bars[0].Width, 0.1)
}

func TestInputWithoutResultsIsAnError(t *testing.T) {
	_, err := parse(strings.NewReader("FAIL\n"))
	assert.ErrorContains(t, err, "no results")
}
