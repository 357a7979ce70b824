// Package corpus gives tests the third-party data that the repository does not
// carry: conformance cases, real robots.txt files, crawler lists and range files.
package corpus

import (
	"os"
	"path/filepath"
	"testing"
)

const variable = "CADDY_ROBOTS_CORPUS"

// Path returns a path below the corpus folder, or skips the test if there is none.
func Path(tb testing.TB, elements ...string) string {
	tb.Helper()
	root := os.Getenv(variable)
	if root == "" {
		tb.Skip("set " + variable + " to run the tests on third-party data")
	}
	return filepath.Join(append([]string{root}, elements...)...)
}
