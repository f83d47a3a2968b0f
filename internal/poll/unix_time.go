package poll

import "time"

// UnixNanos converts a reading of [Now]. It needs no lock.
func UnixNanos(reading time.Duration) int64 { return started.UnixNano() + int64(reading) }
