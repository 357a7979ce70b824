// Package htaccess translates the access rules of Apache 2.4 .htaccess files
// into Caddyfile text.
//
// Files are parsed into directives, and those are read into layers: one for
// each directory and each <Files> or <If> section, merged as Apache merges
// them. Each way in which the layers refuse a request becomes a rule with a
// cond, which is simplified and written as protect or as stock matchers. A
// test that Caddy cannot make is reported, and counts as whichever answer
// refuses the request.
package htaccess

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// maxLayers bounds files and sections together; each is compared with every other.
	maxLayers = 5000
	// maxWork bounds the total size of the conds that a conversion builds.
	maxWork = 256 << 20
	// maxNodes bounds one cond; variables that test each other can double it with every line.
	maxNodes = 500_000
	// nodeCost is what a cond counts towards maxWork, beyond its text.
	nodeCost = 8
)

// Result is a conversion.
type Result struct {
	// Caddyfile is text for the inside of a site block.
	Caddyfile string `json:"caddyfile"`
	// Exact is false if a note is Rejected or Inexact. Caddyfile then refuses
	// every request that the lines in question might refuse.
	Exact bool `json:"exact"`
	// Notes are in the order of files and lines.
	Notes []Note `json:"notes"`
}

// Note is a remark on one line of a file.
type Note struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
}

// Level says what a Note means for the user.
type Level string

// The levels of a Note.
const (
	Rejected Level = "rejected" // Apache answers 500 for this file
	Inexact  Level = "inexact"  // the line has no exact translation
	Warning  Level = "warning"  // translated as Apache reads it, which may not be what was meant
	Skipped  Level = "skipped"  // the line is not an access rule
)

func (n Note) String() string {
	return fmt.Sprintf("%s:%d: %s: %s", printable(n.File), n.Line, n.Level, printable(n.Message))
}

// Convert translates the file at name, or every .htaccess in the tree at name.
// dir is the URL path at which the file's directory, or the tree, is served.
func Convert(name, dir string) (Result, error) {
	if !strings.HasPrefix(dir, "/") || !utf8.ValidString(dir) {
		return Result{}, fmt.Errorf("the directory %s must be a URL path that starts with /", quote(dir))
	}
	dir = path.Clean(dir)
	sources, err := load(name, dir)
	if err != nil {
		return Result{}, err
	}
	return convert(sources, dir), nil
}

// A site gathers the layers of all files, and the rules that follow from them.
type site struct {
	layers []*layer
	env    environment
	rules  []rule
	notes  []Note
	work   int
}

func convert(sources []source, dir string) Result {
	s := &site{env: environment{}, notes: []Note{}}
	s.readAll(sources)
	if !s.decide() {
		at := position{sources[0].name, 1}
		s.rules = []rule{{at: at, outcome: forbidden, when: allOf(inDir(dir),
			unknown(at, "the rules are too many or too entangled; convert the tree in parts, or remove rules"))}}
	}
	text := writeCaddyfile(s.finish(), dir)

	slices.SortFunc(s.notes, func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Level, b.Level), cmp.Compare(a.Message, b.Message))
	})
	return Result{
		Caddyfile: text,
		Exact:     !slices.ContainsFunc(s.notes, func(n Note) bool { return n.Level == Rejected || n.Level == Inexact }),
		Notes:     slices.Compact(s.notes),
	}
}

// afford counts the handling of c against maxWork, and reports whether it is within it.
func (s *site) afford(c *cond) bool {
	if c.nodes > maxNodes {
		return s.spend(maxWork + 1)
	}
	return s.spend(c.size)
}

func (s *site) spend(work int) bool {
	s.work = min(s.work+work, maxWork+1)
	return s.work <= maxWork
}

func (s *site) warn(at position, format string, args ...any) {
	s.notes = append(s.notes, at.note(Warning, format, args...))
}

func (s *site) skip(d *directive) {
	s.notes = append(s.notes, d.note(Skipped, "%s", shorten(d.String())))
}

type position struct {
	file string
	line int
}

func (p position) note(level Level, format string, args ...any) Note {
	return Note{File: p.file, Line: p.line, Level: level, Message: fmt.Sprintf(format, args...)}
}

// quote shows a file's text in a message.
func quote(text string) string { return `"` + printable(shorten(text)) + `"` }

func shorten(text string) string {
	const most = 100
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}

// printable escapes what a terminal would act on or hide.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '\t':
			b.WriteByte(' ')
		case unicode.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
