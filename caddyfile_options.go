package caddyrobots

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyrobots/caddy-robots/internal/suggest"
)

// option is one kind of line in a block.
type option struct {
	// usage shows the arguments, and min and max count them. A max of 0 means any number.
	usage    string
	min, max int
	once     bool
	// set checks and stores the arguments. If hasBlock is set, it reads the line's block too.
	set      func(args []string) error
	hasBlock bool
}

// located is an error that already names its file and line.
type located struct{ error }

// parseBlock reads the block that opens on the current line, if one does.
func parseBlock(d *caddyfile.Dispenser, tables ...map[string]option) error {
	seen := make(map[string]bool)
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		token := d.Token()
		name := optionName(token)
		opt, err := findOption(name, tables)
		if err != nil {
			return d.Errf("unknown option %q: %w", token.Text, err)
		}
		switch args := d.RemainingArgs(); {
		case len(args) < opt.min || opt.max > 0 && len(args) > opt.max || slices.Contains(args, ""):
			err = fmt.Errorf("write \"%s %s\"", name, opt.usage)
		case opt.once && seen[name]:
			err = errors.New("is given twice: keep one")
		default:
			err = opt.set(args)
		}
		if err == nil && !opt.hasBlock && d.NextBlock(d.Nesting()) {
			err = errors.New("takes no block")
		}
		if _, ok := errors.AsType[located](err); ok {
			return err
		} else if err != nil {
			return fmt.Errorf("%s: %w, at %s:%d", name, err, token.File, token.Line)
		}
		seen[name] = true
	}
	return nil
}

func findOption(name string, tables []map[string]option) (option, error) {
	for _, table := range tables {
		if opt, known := table[name]; known {
			return opt, nil
		}
	}
	var names []string
	for _, table := range tables {
		names = slices.AppendSeq(names, maps.Keys(table))
	}
	slices.Sort(names)
	return option{}, errors.New(suggest.Hint(name, names))
}

// optionName also reads "Disallow:" and "Crawl-delay:", as pasted from a robots.txt.
func optionName(token caddyfile.Token) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSuffix(token.Text, ":")), "-", "_")
}

// parseInnerBlock is parseBlock for an option's own block.
func parseInnerBlock(d *caddyfile.Dispenser, options map[string]option) error {
	if err := parseBlock(d, options); err != nil {
		return located{err}
	}
	return nil
}

// list is an option that adds each argument to field.
func list(field *[]string, usage string, check func(string) error) option {
	return option{usage: usage, min: 1, set: func(args []string) error {
		*field = append(*field, args...)
		return checkEach(args, check)
	}}
}

// wordList is a list whose items may also be set off with commas.
func wordList(field *[]string, usage string, check func(string) error) option {
	return list(field, usage, check).before(func(args []string) ([]string, error) {
		if args = splitList(strings.Join(args, " ")); len(args) == 0 {
			return nil, errors.New("the list is empty")
		}
		return args, nil
	})
}

// spacedList is a list whose items may hold commas, so that one between two items is ambiguous.
func spacedList(field *[]string, usage string, check func(string) error) option {
	return list(field, usage, check).before(func(args []string) ([]string, error) {
		if i := slices.IndexFunc(args[:len(args)-1], func(arg string) bool { return strings.HasSuffix(arg, ",") }); i >= 0 {
			return nil, fmt.Errorf("%q ends in a comma: set items off with spaces only, or give it a line of its own if the comma is meant", args[i])
		}
		return args, nil
	})
}

// before returns the option with a step that prepares its arguments.
func (o option) before(prepare func(args []string) ([]string, error)) option {
	set := o.set
	o.set = func(args []string) error {
		args, err := prepare(args)
		if err != nil {
			return err
		}
		return set(args)
	}
	return o
}

// single is an option with one argument, given once.
func single(field *string, usage string, check func(string) error) option {
	return option{usage: usage, min: 1, max: 1, once: true, set: func(args []string) error {
		*field = args[0]
		return check(args[0])
	}}
}

// toggle is an option that takes on or off.
func toggle(field **bool, minArgs int) option {
	return option{usage: "on|off", min: minArgs, max: 1, once: true, set: func(args []string) error {
		value := strings.ToLower(first(args))
		if *field = new(value != "off"); value != "" && value != "on" && value != "off" {
			return fmt.Errorf("%q is neither on nor off", value)
		}
		return nil
	}}
}

func checkEach(texts []string, check func(string) error) error {
	for _, text := range texts {
		if err := check(text); err != nil {
			return err
		}
	}
	return nil
}

// parses makes a check of a parser.
func parses[T any](parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		_, err := parse(text)
		return err
	}
}
