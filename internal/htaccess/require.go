package htaccess

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A requirement is a Require line, or a section of them.
type requirement struct {
	at      position
	methods methodSet
	negate  bool

	test  test     // a line that needs no login
	login string   // a line that needs one: valid-user, user or group
	names []string // its users or groups

	all      bool // a section: <RequireAll>, or else <RequireAny>
	children []*requirement
}

func (r *reader) readRequire(in scope, d *directive) error {
	req := &requirement{at: d.position, methods: in.methods}
	provider, args := nextWord(d.args)
	if strings.EqualFold(provider, "not") {
		req.negate = true
		provider, args = nextWord(args)
	}
	words := splitWords(args, nextWord)
	if provider == "valid-user" || provider == "user" || provider == "group" {
		req.login, req.names = provider, words
	} else {
		var err error
		if req.test, err = r.providerTest(d.position, provider, args, words); err != nil {
			return err
		}
	}
	return in.add(req)
}

func (r *reader) providerTest(at position, provider, args string, words []string) (test, error) {
	var tests []test
	switch provider {
	case "all":
		if !strings.EqualFold(args, "granted") && !strings.EqualFold(args, "denied") {
			return nil, errors.New(`"Require all" takes granted or denied, and no comment after it`)
		}
		return fixed(truth(strings.EqualFold(args, "granted"))), nil
	case "local":
		return fixed(loopback), nil
	case "ssl":
		return fixed(secure), nil
	case "method":
		methods, err := parseMethods(words)
		return fixed(methodIn(methods)), err
	case "expr":
		if len(args) > 1 && args[0] == '"' && strings.HasSuffix(args, `"`) {
			args = args[1 : len(args)-1]
		}
		return fixed(parseExpr(at, args)), nil
	case "ip":
		if len(words) == 0 {
			return nil, errors.New(`"Require ip" needs an address`)
		}
		for _, word := range words {
			c, err := addressOrUnknown(at, word)
			if strings.HasPrefix(word, "#") {
				return nil, errComment
			} else if err != nil {
				return nil, err
			}
			tests = append(tests, fixed(c))
		}
	case "env":
		for _, word := range words {
			tests = append(tests, r.envTest(at, word))
		}
	case "host", "forward-dns":
		for _, word := range words {
			tests = append(tests, fixed(r.hostName(at, word)))
		}
	default:
		if family, _, _ := strings.Cut(provider, "-"); slices.Contains([]string{"ldap", "dbd", "dbm", "file", "ssl"}, family) {
			return fixed(unknown(at, "Caddy has no equal of %s; use forward_auth", quote("Require "+provider))), nil
		}
		return nil, fmt.Errorf("Apache knows no %s; the word after Require is lower case, such as ip, all, env or valid-user", quote("Require "+provider)) //nolint:staticcheck // a name
	}
	return func(env environment) *cond {
		conds := make([]*cond, len(tests))
		for i, test := range tests {
			conds[i] = test(env)
		}
		return anyOf(conds...)
	}, nil
}

func (r *reader) readRequireSection(in scope, d *directive) error {
	if strings.TrimSpace(d.args) != "" {
		return fmt.Errorf("%s> takes no argument", d.written)
	}
	section := &requirement{at: d.position, all: d.name == "<requireall", negate: d.name == "<requirenone"}
	inside, earlier := in, len(r.rejections)
	inside.container = section
	r.read(inside, d.children)
	if len(section.children) == 0 && len(r.rejections) == earlier {
		return fmt.Errorf("%s> holds no Require", d.written)
	}
	return in.add(section)
}

func (in scope) add(req *requirement) error {
	section := in.container
	if section == nil {
		if in.layer.require == nil {
			in.layer.require = &requirement{at: req.at}
		}
		section = in.layer.require
	}
	if req.negate && !section.all {
		return errors.New(`"Require not" and <RequireNone> work only inside <RequireAll>, next to "Require all granted"`)
	}
	section.children = append(section.children, req)
	section.methods |= req.methods
	return nil
}

// effectiveRequire returns what is required in l, or nil if nothing is.
func (l *layer) effectiveRequire() *requirement {
	if l == nil {
		return nil
	}
	if l.merging == "off" || l.merging == "" && l.require != nil {
		return l.require
	}
	inherited := l.parent.effectiveRequire()
	if l.require == nil {
		return inherited
	}
	if inherited == nil {
		inherited = &requirement{methods: everyMethod, test: fixed(always)} // the server's own grant
	}
	return &requirement{at: l.require.at, all: l.merging == "and", methods: inherited.methods | l.require.methods,
		children: []*requirement{inherited, l.require}}
}

func (req *requirement) lines() []*requirement {
	if req.children == nil {
		return []*requirement{req}
	}
	var lines []*requirement
	for _, child := range req.children {
		lines = append(lines, child.lines()...)
	}
	return lines
}

// A visitor says whether a line that needs a login holds. negated is true under "not".
type visitor func(line *requirement, negated bool) bool

func anonymous(*requirement, bool) bool          { return false }
func bestUser(_ *requirement, negated bool) bool { return !negated }

// admits states that the request passes.
func (req *requirement) admits(env environment, who visitor) *cond {
	var limits []methodSet
	for _, line := range req.lines() {
		if !slices.Contains(limits, line.methods) {
			limits = append(limits, line.methods)
		}
	}
	return byMethod(limits, func(class methodSet) *cond {
		return judge{env, who, class}.verdict(req, true, false).granted
	})
}

// A verdict is neutral for requests that are neither granted nor denied.
type verdict struct{ granted, denied *cond }

type judge struct {
	env   environment
	who   visitor
	class methodSet
}

func (j judge) verdict(req *requirement, inAll, negated bool) verdict {
	if req.methods&j.class == 0 {
		return verdict{truth(inAll), never}
	}
	negated = negated != req.negate
	var v verdict
	switch {
	case req.test != nil:
		v.granted = req.test(j.env)
		v.denied = not(v.granted)
	case req.login != "":
		v.granted = truth(j.who(req, negated))
		v.denied = not(v.granted)
	default:
		v = j.combine(req, negated)
	}
	if req.negate {
		return verdict{never, v.granted}
	}
	return v
}

func (j judge) combine(section *requirement, negated bool) verdict {
	var granted, denied []*cond
	decisive := false // some child is never neutral, so neither is the section
	for _, child := range section.children {
		v := j.verdict(child, section.all, negated)
		granted, denied = append(granted, v.granted), append(denied, v.denied)
		decisive = decisive || v.granted.is(not(v.denied))
	}
	anyGranted, anyDenied := anyOf(granted...), anyOf(denied...)
	if section.all {
		return verdict{allOf(not(anyDenied), anyOf(truth(decisive), anyGranted)), anyDenied}
	}
	return verdict{anyGranted, allOf(not(anyGranted), anyOf(truth(decisive), anyDenied))}
}

// decideRequire adds the refusals and password prompts of Require.
func (s *site) decideRequire(waived *cond) {
	layers := s.layersWith(func(l *layer) bool {
		return l.require != nil || l.merging == "off" || l.password.changesUsers() && l.effectiveRequire() != nil
	})
	refusals := make([]*cond, len(layers))
	for i, l := range layers {
		refusals[i] = never
		req := l.effectiveRequire()
		if req == nil {
			continue
		}
		open, best := req.admits(s.env, anonymous), req.admits(s.env, bestUser)
		if !s.afford(open) || !s.afford(best) {
			return
		}
		refusals[i] = anyOf(not(best), s.doubtInheritance(layers[:i], l))
		if needed := allOf(best, not(open)); !open.is(best) {
			s.askPassword(l, req, allOf(s.region(layers, i, nil), needed, not(waived)))
		} else if l.require != nil && (l.hosts == nil || l.hosts.satisfyAny == 0) {
			s.warnIfConstant(l, req.at, open, len(req.lines()) > 1 || req.children[0].children != nil,
				"Require lines are alternatives unless they stand in <RequireAll>, and \"Require not\" never admits anyone")
		}
	}
	for i, when := range s.inForce(layers, refusals) {
		if req := layers[i].effectiveRequire(); req != nil {
			s.refuse(req.at, forbidden, allOf(when, not(waived)))
		}
	}
}

// doubtInheritance covers a section that builds on the Require before it,
// where which Require that is depends on the request.
func (s *site) doubtInheritance(earlier []*layer, l *layer) *cond {
	if l.rank == rankDirectory || l.merging == "off" || l.merging == "" && l.require != nil {
		return never
	}
	var rivals []*cond
	for _, other := range earlier {
		if other != l.parent && (other.rank != rankDirectory || !below(l.dir, other.dir)) {
			rivals = append(rivals, other.when)
		}
	}
	return allOf(anyOf(rivals...), unknown(l.at, "this section inherits from different Require lines for different files; give it its own"))
}
