package htaccess

import (
	"fmt"
	"slices"
)

// methodNames are the methods that Apache knows without further configuration.
var methodNames = [...]string{
	"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK",
	"VERSION-CONTROL", "CHECKOUT", "UNCHECKOUT", "CHECKIN", "UPDATE", "LABEL", "REPORT",
	"MKWORKSPACE", "MKACTIVITY", "BASELINE-CONTROL", "MERGE",
}

// A methodSet has one bit for each of methodNames, and one for all other methods.
type methodSet uint32

const (
	methodGet    methodSet = 0b11 // Apache does not tell HEAD from GET
	otherMethods methodSet = 1 << len(methodNames)
	everyMethod            = otherMethods<<1 - 1
)

func parseMethods(names []string) (methodSet, error) {
	var set methodSet
	for _, name := range names {
		i := slices.Index(methodNames[:], name)
		if i < 0 {
			return 0, fmt.Errorf("%q is not a method that Apache knows; methods are upper case and separated by spaces", name)
		}
		set |= 1 << i
	}
	if set&methodGet != 0 {
		set |= methodGet
	}
	return set, nil
}

func (s methodSet) names() []string {
	var names []string
	for i, name := range methodNames {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func methodIn(s methodSet) *cond {
	switch {
	case s == 0:
		return never
	case s&otherMethods != 0:
		return not(methodIn(everyMethod &^ s))
	}
	return atom(cond{kind: kindMethod, methods: s}, fmt.Sprint(s))
}

// methodSet returns the methods for which c, a method test or its negation, holds.
func (c *cond) methodSet() methodSet {
	if inner, positive := c.literal(); !positive {
		return everyMethod &^ inner.methods
	}
	return c.methods
}

// byMethod calls decide once for each class of methods that no limit tells apart.
func byMethod(limits []methodSet, decide func(class methodSet) *cond) *cond {
	classes := []methodSet{everyMethod}
	for _, limit := range limits {
		for i, class := range classes {
			if in, out := class&limit, class&^limit; in != 0 && out != 0 {
				classes[i] = in
				classes = append(classes, out)
			}
		}
	}
	var verdicts []*cond
	methods := map[condKey]methodSet{}
	for _, class := range classes {
		verdict := decide(class)
		if methods[verdict.key] == 0 {
			verdicts = append(verdicts, verdict)
		}
		methods[verdict.key] |= class
	}
	for i, verdict := range verdicts {
		verdicts[i] = allOf(methodIn(methods[verdict.key]), verdict)
	}
	return anyOf(verdicts...)
}
