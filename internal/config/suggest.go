package config

import (
	"fmt"
	"strings"
)

// suggestion names the key that an unknown one is a likely slip for, if any.
func suggestion(unknown string, known []declaration, otherKeys []string) string {
	names := otherKeys
	for _, d := range known {
		names = append(names, d.name)
	}
	best, bestDistance := "", 3
	for _, name := range names {
		if d := editDistance(strings.ToLower(unknown), name); d < bestDistance {
			best, bestDistance = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
