package settings

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?$`)

// ParseSize reads a positive size such as "4096", "512MiB", "1.5 GB" or "2Gi".
func ParseSize(text string) (int, error) {
	if match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		size, _ := strconv.ParseFloat(match[1], 64)
		if match[2] != "" {
			base := 1000.0
			if match[3] == "i" {
				base = 1024
			}
			size *= math.Pow(base, float64(1+strings.Index("kmgt", match[2])))
		}
		if size >= 1 && size <= 1<<60 {
			return int(math.Round(size)), nil
		}
	}
	return 0, fmt.Errorf("%q is not a positive size such as 4096, 512MiB or 2GB", text)
}

// FormatSize writes a size for people: "512 B", "4 MiB", "1.5 GiB".
func FormatSize[N int | int64 | uint64](sizeBytes N) string {
	size, unit := float64(sizeBytes), 0
	for ; size >= 1023.95; size /= 1024 { // which would round to 1024
		unit++
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + []string{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"}[unit]
}
