package htaccess

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An environment holds, for each variable in lower case, its assignments in the order that Apache makes them.
type environment map[string][]assignment

type assignment struct {
	at    position
	when  *cond
	value string
	unset bool
}

// A test waits for the environment, which a file further down the tree can still change.
type test func(environment) *cond

func fixed(c *cond) test { return func(environment) *cond { return c } }

// A setter is one SetEnvIf line.
type setter struct {
	at       position
	test     test
	settings []string // name, name=value or !name
}

var (
	computedText   = regexp.MustCompile(`[$%][\d{]`)
	mistakenHeader = regexp.MustCompile(`(?i)^(http_|user_agent$)`)
)

func (env environment) assign(at position, when *cond, setting, separator string) {
	name, value, hasValue := strings.Cut(setting, separator)
	if !hasValue && separator == "=" {
		value = "1"
	}
	name, unset := strings.CutPrefix(strings.ToLower(name), "!")
	env[name] = append(env[name], assignment{at, when, value, unset || value == "!"})
}

func (env environment) clone() environment {
	copied := maps.Clone(env)
	for name, assignments := range copied {
		copied[name] = slices.Clip(assignments)
	}
	return copied
}

// holds states that the variable's last assignment passes accept.
func (env environment) holds(name string, accept func(assignment) *cond) *cond {
	unset := accept(assignment{unset: true})
	name = strings.ToLower(name)
	if earlier, ok := strings.CutPrefix(name, "redirect_"); ok && env[name] == nil {
		// An internal redirect renames the variables of the pass before it.
		before := env.holds(earlier, accept).settledAfter(firstPass)
		if earlier == "status" {
			before = accept(assignment{value: "200"})
		}
		return anyOf(allOf(redirected, before), allOf(not(redirected), unset))
	}
	result := unset
	for assignments := env[name]; len(assignments) > 0 && result.size <= maxWork; {
		// Neighbours with one outcome are taken together, or a ban list would nest as deep as it is long.
		verdict := accept(assignments[0])
		var whens []*cond
		for len(assignments) > 0 && accept(assignments[0]).is(verdict) {
			whens, assignments = append(whens, assignments[0].when), assignments[1:]
		}
		if when := anyOf(whens...); verdict.is(always) {
			result = anyOf(result, when)
		} else {
			result = anyOf(allOf(when, verdict), allOf(not(when), result))
		}
	}
	return result
}

func (env environment) isSet(name string) *cond {
	return env.holds(name, func(a assignment) *cond { return truth(!a.unset) })
}

func (env environment) variable(name string) variable {
	return func(re regex) *cond {
		return env.holds(name, func(a assignment) *cond {
			switch {
			case a.unset:
				return constant("")(re)
			case computedText.MatchString(a.value):
				return unknown(a.at, "a rule tests the value of %s, which is computed here", quote(name))
			}
			return constant(a.value)(re)
		})
	}
}

// envTest is Allow from env= and Require env.
func (r *reader) envTest(at position, name string) test {
	return func(env environment) *cond {
		if lower := strings.ToLower(name); env[lower] == nil && !strings.HasPrefix(lower, "redirect_") {
			r.site.warn(at, "no SetEnvIf in these files sets %s, so it counts as unset; if the server's own configuration sets it, copy those lines here", quote(name))
		}
		return env.isSet(name)
	}
}

func (r *reader) readSetEnvIf(in scope, d *directive) error {
	words := d.words()
	if strings.HasPrefix(d.name, "browsermatch") {
		words = slices.Insert(words, 0, "User-Agent")
	}
	if len(words) < 3 || words[1] == "" {
		return fmt.Errorf("%s needs a pattern and then a variable to set", d.written)
	}
	re, err := parseRegex(d.position, words[1], strings.HasSuffix(d.name, "nocase"))
	if err != nil {
		return err
	}
	if mistakenHeader.MatchString(words[0]) {
		r.site.warn(d.position, "no client sends a header called %s; %s takes a header's own name, such as User-Agent", quote(words[0]), d.written)
	}
	in.layer.setters = append(in.layer.setters, setter{d.position, func(env environment) *cond {
		return attribute(d.position, words[0], env)(re)
	}, words[2:]})
	return nil
}

func (r *reader) readSetEnvIfExpr(in scope, d *directive) error {
	words := d.words()
	if len(words) < 2 {
		return fmt.Errorf("%s needs an expression and then a variable to set", d.written)
	}
	in.layer.setters = append(in.layer.setters, setter{d.position, fixed(parseExpr(d.position, words[0])), words[1:]})
	return nil
}

// attribute returns the first argument of SetEnvIf.
func attribute(at position, name string, env environment) variable {
	switch upper := strings.ToUpper(name); {
	case slices.Contains([]string{"REMOTE_ADDR", "REMOTE_HOST", "SERVER_ADDR", "REQUEST_URI", "REQUEST_METHOD"}, upper):
		return serverVariable(at, upper)
	case upper == "REQUEST_PROTOCOL":
		return serverVariable(at, "SERVER_PROTOCOL")
	case env[strings.ToLower(name)] != nil || strings.HasPrefix(upper, "REDIRECT_"):
		return env.variable(name)
	case upper == "HTTPS" || strings.Contains(name, "_") && !mistakenHeader.MatchString(name):
		return unknownVariable(at, name) // set by a module, as GEOIP_COUNTRY_CODE is
	}
	return header(at, name)
}

// setEnvironment runs every SetEnvIf, and reports whether that stayed within the work budget.
func (s *site) setEnvironment() bool {
	for _, l := range s.layers {
		for _, set := range l.setters {
			when := set.test(s.env)
			if !s.afford(when) {
				return false
			}
			when = allOf(l.when, when.settledAfter(redirectPass))
			for _, setting := range set.settings {
				s.env.assign(set.at, when, setting, "=")
			}
		}
	}
	return true
}
