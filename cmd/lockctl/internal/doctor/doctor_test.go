package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDoctorKnowsThatConfirmingReplicasWaiveTheDelay(t *testing.T) {
	n, guard := &node{info: map[string]string{"connected_slaves": "2"}}, safeguard{delay: time.Minute, ttl: time.Second}
	assert.Contains(t, n.checkReplicas(0, false, guard).Detail, "stop first")
	assert.Contains(t, n.checkReplicas(1, false, guard).Detail, "granted again at once")
	assert.Equal(t, sound, n.checkReplicas(2, false, guard).Status)
}

func TestDoctorJudgesTimesAgainstTheTTL(t *testing.T) {
	const ms = time.Millisecond
	for usual, want := range map[time.Duration]verdict{10 * ms: sound, 150 * ms: risky, 400 * ms: broken} {
		assert.Equal(t, want, judgeLatency([]time.Duration{0, usual, time.Minute}, time.Second).Status, usual)
	}
	assert.Contains(t, checkFailover("timeout", "30000", 10*time.Second).Advice, "at least 1m4s")
	assert.Equal(t, sound, checkFailover("timeout", "1000", 10*time.Second).Status)
	assert.Equal(t, unknown, checkFailover("timeout", "", 10*time.Second).Status)
}

func TestDoctorCountsTheStandbysThatMustConfirm(t *testing.T) {
	for names, want := range map[string]verdict{
		"": risky, "a": risky, "a, b": risky, "*": risky, "2": broken, "ANY 1 (a, b)": risky, "first 1 (a, b)": risky,
		"2 (a, b)": sound, "FIRST 2 (a, b)": sound, " any 2(*)": sound, "3 (a, b, c)": broken,
		"typo": broken, "2 (a, typo)": broken, `2 ("A", B)`: sound, `"a, b"`: broken,
	} {
		assert.Equal(t, want, checkStandbys([]string{"a", "b"}, names, safeguard{}).Status, names)
	}
}
