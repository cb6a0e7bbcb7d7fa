package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Misspelt returns a warning for each WK_ name that is set and is no setting, with the setting
// nearest to it. The arguments are those of Load.
func Misspelt(environ []string, dotenvPath string) []string {
	values, _ := gather(environ, dotenvPath) // Load reports the file's faults
	var warnings []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if stem, ours := strings.CutPrefix(name, "WK_"); ours && !known(name) {
			nearest := slices.MinFunc(Settings(), func(a, b Setting) int {
				return distance(stem, strings.TrimPrefix(a.Name, "WK_")) - distance(stem, strings.TrimPrefix(b.Name, "WK_"))
			})
			warnings = append(warnings, fmt.Sprintf("%q is not a setting and is ignored; the nearest is %s", name, nearest.Name))
		}
	}
	return warnings
}

// distance counts the letters that a and b do not have in common, in order.
func distance(a, b string) int {
	common := make([]int, len(b)+1)
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			if a[i] == b[j] {
				diagonal++
			}
			diagonal, common[j+1] = common[j+1], max(diagonal, common[j], common[j+1])
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}
