package htaccess

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Apache checks a request again when it rewrites it internally, and again when
// it picks a directory's index file. Caddy checks once, before either, so the
// later checks are restated here as rules about the request as it arrives.
type pass uint8

const (
	indexPass pass = iota // the last, and the default: a subject follows every pass
	redirectPass
	firstPass
)

// A view is what a pass knows about the request that it checks.
type view struct {
	pass          pass
	path          string // empty if unchanged, but for index
	index         string // the file that a directory's path is extended by
	query         string
	hasQuery      bool
	rewritingOver bool // [END]
}

var (
	defaultIndex = []string{"index.php", "index.html"}

	// A request's file is its first PHP script, for the rest is PATH_INFO, or else its last segment.
	scriptPathSyntax = regexp.MustCompile(`(?is)^(.*?\.php|.*)(?:/|$)`)
	fileNameSyntax   = regexp.MustCompile(`(?i)/([^/]*\.php|[^/]*$)(?:/|$)`)

	endsInSlash = fileName.test(equals("", false))
)

func scriptPath(path string) string { return scriptPathSyntax.FindStringSubmatch(path)[1] }

// settledAfter marks the path and method tests in c as keeping their answer in the passes after last.
func (c *cond) settledAfter(last pass) *cond {
	return c.replace(func(a *cond, _ bool) *cond {
		if a.kind != kindMatch || !a.subject.followsPath() && a.subject != requestMethod {
			return a
		}
		s := a.subject
		s.lastPass = last
		return matches(s, a.pattern)
	})
}

// seenIn restates c for the request that v describes.
func (c *cond) seenIn(v view) *cond {
	return c.replace(func(a *cond, _ bool) *cond {
		switch a.kind {
		case kindRedirected:
			return truth(v.pass == redirectPass)
		case kindSubrequest:
			return truth(v.pass == indexPass)
		case kindMatch:
			return v.match(a)
		case kindMethod:
			if v.pass == indexPass { // Apache tries the index file with GET
				return truth(a.methods&methodGet != 0)
			}
		case kindIsFile, kindIsDir:
			if v.pass != firstPass {
				return truth(strings.HasSuffix(v.path, "/") == (a.kind == kindIsDir))
			}
		case kindDir:
			if v.path != "" {
				return truth(below(v.path, a.path))
			}
		case kindPath:
			if v.path != "" || v.index != "" {
				return truth(v.path == a.path)
			}
		}
		return a
	})
}

func (v view) match(a *cond) *cond {
	s := a.subject
	switch {
	case s == queryString && v.hasQuery:
		return truth(a.pattern.match(v.query))
	case s == requestMethod && v.pass == indexPass:
		return truth(a.pattern.match(http.MethodGet))
	case !s.followsPath() || v.pass < s.lastPass || v.path == "" && v.index == "":
		if s.lastPass == indexPass {
			return a
		}
		s.lastPass = indexPass
		return matches(s, a.pattern)
	case v.path != "":
		return truth(a.pattern.match(s.textOf(v.path)))
	case s.kind == ofFileName:
		return truth(a.pattern.match(v.index))
	}
	s.suffix = v.index
	return matches(s, a.pattern)
}

func (s subject) textOf(path string) string {
	switch s.kind {
	case ofFileName:
		return fileNameSyntax.FindStringSubmatch(path)[1]
	case ofScriptPath:
		return scriptPath(path)
	case ofRelativePath:
		return strings.TrimPrefix(strings.TrimPrefix(path, s.name), "/")
	}
	return path
}

func (c *cond) onArrival() *cond { return c.seenIn(view{pass: firstPass}) }

// named restates c for a request whose file is called name.
func (c *cond) named(name string) *cond {
	return c.replace(func(a *cond, _ bool) *cond {
		if a.subject == fileName {
			return truth(a.pattern.match(name))
		}
		return a
	})
}

// laterPasses returns the rules that the later checks add to s.rules.
func (s *site) laterPasses(flows []*flow) []rule {
	indexed := slices.Insert(s.layersWith(func(l *layer) bool { return l.index != nil && l.rank == rankDirectory }),
		0, &layer{dir: "/", when: always, index: defaultIndex})
	regions := make([]*cond, len(indexed))
	for i := range indexed {
		regions[i] = s.region(indexed, i, nil)
	}
	var added []rule
	for _, r := range s.rules {
		add := func(why string, when, already *cond) {
			if !when.is(never) && s.afford(when) && s.afford(already) && !implies(when, already) {
				added = append(added, rule{at: r.at, why: why, outcome: r.outcome, when: when})
			}
		}
		if !s.afford(r.when) {
			return nil
		}
		r.when = joinPatterns(simplify(r.when))
		first := r.when.onArrival()
		for _, f := range flows {
			for _, when := range f.afterJumps(r) {
				add("after an internal rewrite in "+commentText(f.layer.at.file), when, first)
			}
		}
		for i, l := range indexed {
			if s.afford(r.when) && overlap(l.dir, r.dir()) {
				indexRules(r, l.index, func(when, already *cond) { add("for a directory's index file", allOf(regions[i], when), already) })
			}
		}
	}
	return added
}

// afterJumps returns what r refuses of the requests that f rewrites.
func (f *flow) afterJumps(r rule) []*cond {
	var verdicts []*cond
	exits := map[condKey][]int{}
	for i, e := range f.exits {
		if !f.site.spend(r.when.nodes * nodeCost) {
			return nil
		}
		if e.jump == nil || r.byRewrite && e.jump.to.rewritingOver {
			continue
		}
		if after := r.when.seenIn(e.jump.to); !after.is(never) {
			if exits[after.key] == nil {
				verdicts = append(verdicts, after)
			}
			exits[after.key] = append(exits[after.key], i)
		}
	}
	for i, after := range verdicts {
		verdicts[i] = allOf(joinPatterns(f.takes(exits[after.key])).onArrival(), after)
	}
	return verdicts
}

// dir returns the deepest directory that holds all of the rule's requests.
func (r rule) dir() string {
	dir := "/"
	for _, c := range r.when.conjuncts() {
		if c.kind == kindDir && len(c.path) > len(dir) {
			dir = c.path
		}
	}
	return dir
}

// indexRules passes to add what r refuses of a directory because of its index file.
func indexRules(r rule, names []string, add func(when, already *cond)) {
	testsPath := func(a *cond) bool {
		return a.kind == kindMatch && a.subject.kind > ofFileName && a.subject.lastPass == indexPass
	}
	if !r.when.has(testsPath) {
		refused := forIndex(names, func(name string) *cond {
			// Apache skips the second check unless the index file changes which sections apply.
			if !r.when.hasKind(kindIsFile, kindIsDir, kindSubrequest) && r.when.named(name).is(r.when.named("")) {
				return never
			}
			return r.when.seenIn(view{index: name})
		})
		add(allOf(endsInSlash, refused), r.when.named("").onArrival())
		return
	}
	// A path with a slash may be a page of the CMS and no directory. The rule's
	// own directory is known to be one; any other needs its index file on disk.
	own := cleanPath(r.dir() + "/")
	atOwn := forIndex(names, func(name string) *cond { return r.when.seenIn(view{path: own + name}) })
	add(allOf(pathAtom(kindPath, own), atOwn), r.when.seenIn(view{pass: firstPass, path: own}))
	for i, name := range names {
		if r.when.hasKind(kindIsFile, kindIsDir) || r.when.has(func(a *cond) bool { return testsPath(a) && a.pattern.mayMatchInto(name) }) {
			add(allOf(endsInSlash, indexIs(names, i), r.when.seenIn(view{index: name})), r.when.onArrival())
		}
	}
}

// forIndex applies refused to the directory's index file, which is taken to be the first of names if none exists.
func forIndex(names []string, refused func(name string) *cond) *cond {
	if len(names) == 0 {
		return never
	}
	first := refused(names[0])
	var others, conds []*cond
	for i, name := range names {
		if c := refused(name); !c.is(first) {
			others = append(others, indexIs(names, i))
			conds = append(conds, allOf(indexIs(names, i), c))
		}
	}
	return anyOf(append(conds, allOf(first, not(anyOf(others...))))...)
}

func indexIs(names []string, i int) *cond {
	conds := []*cond{pathAtom(kindIndex, names[i])}
	for _, earlier := range names[:i] {
		conds = append(conds, not(pathAtom(kindIndex, earlier)))
	}
	return allOf(conds...)
}
