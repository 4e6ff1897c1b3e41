package redisstore

import (
	"strconv"
	"strings"
	"sync"
)

const slotCount = 16384

// slotOf returns the Cluster slot of key.
func slotOf(key string) uint16 {
	if tag, ok := hashTag(key); ok {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^key[i]]
	}
	return crc % slotCount
}

// hashTag returns what lies between the first "{" and the next "}". Redis
// hashes only that, if it is not empty.
func hashTag(key string) (string, bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, closed && tag != ""
}

// crcTable is that of CRC-16/XMODEM.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()

// slotTags has, for each slot, the least number whose base-36 digits hash to
// it. A name that starts with that tag in braces shares a slot with any key of
// the slot, which wrapping the key itself in braces cannot ensure. The tags
// are part of the stored format.
var slotTags = sync.OnceValue(func() *[slotCount]string {
	var tags [slotCount]string
	for n, missing := int64(0), slotCount; missing > 0; n++ {
		tag := strconv.FormatInt(n, 36)
		if slot := slotOf(tag); tags[slot] == "" {
			tags[slot] = tag
			missing--
		}
	}
	return &tags
})
