package report

import (
	"io"
	"strings"

	"golang.org/x/text/width"
)

const (
	textWidth = 100
	cellWidth = 40
)

// WriteText writes the report for a terminal. It ends with the suggested block.
func (r *Report) WriteText(w io.Writer) error {
	var out strings.Builder
	heading := func(title string) { out.WriteString("\n" + title + "\n" + strings.Repeat("=", len(title)) + "\n") }
	out.WriteString(r.overview() + "\n")
	for _, s := range r.sections() {
		heading(s.Title)
		for _, f := range s.Findings {
			writeWrapped(&out, map[string]string{"good": "✓ ", "fair": "~ ", "bad": "! "}[f.Tone], f.Text)
		}
		for _, t := range s.Tables {
			out.WriteString("\n")
			writeTable(&out, t)
		}
	}
	if len(r.Notes) > 0 {
		heading("Notes")
		for _, note := range r.Notes {
			writeWrapped(&out, "- ", note)
		}
	}
	heading("Suggested robots block")
	out.WriteString(r.Suggestion)
	_, err := io.WriteString(w, out.String())
	return err
}

func writeWrapped(out *strings.Builder, marker, text string) {
	indent := columnsOf(marker)
	out.WriteString(marker)
	used := indent
	for i, word := range strings.Fields(text) {
		if i > 0 && used+1+columnsOf(word) > textWidth {
			out.WriteString("\n" + strings.Repeat(" ", indent))
			used = indent
		} else if i > 0 {
			word = " " + word
		}
		out.WriteString(word)
		used += columnsOf(word)
	}
	out.WriteString("\n")
}

func writeTable(out *strings.Builder, t table) {
	lines := make([][]string, 1+len(t.Rows))
	widths := make([]int, len(t.Columns))
	for i, c := range t.Columns {
		for j := range lines {
			cell := c.Name
			if j > 0 {
				cell = shorten(t.Rows[j-1].Cells[i], cellWidth)
			}
			lines[j] = append(lines[j], cell)
			widths[i] = max(widths[i], columnsOf(cell))
		}
	}
	for _, cells := range lines {
		var line strings.Builder
		for i, cell := range cells {
			if padding := strings.Repeat(" ", widths[i]-columnsOf(cell)); t.Columns[i].Numeric {
				line.WriteString("  " + padding + cell)
			} else {
				line.WriteString("  " + cell + padding)
			}
		}
		out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
}

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// columnsOf returns the width of text in a terminal.
func columnsOf(text string) (columns int) {
	for _, r := range text {
		columns++
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns++
		}
	}
	return columns
}
