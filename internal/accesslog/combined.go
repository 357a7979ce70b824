package accesslog

import (
	"bytes"
	"net/netip"
	"strconv"
	"strings"
)

// parseCombined reads
//
//	[vhost] client ident user [time] "request" status bytes "referer" "agent" [more…]
func (p *parser) parseCombined(line []byte, e *Entry) error {
	// Both servers escape quotes in the user's name, so this is the time's end.
	head, rest, found := bytes.Cut(line, []byte(`] "`))
	open := bytes.LastIndexByte(head, '[')
	if !found || open < 0 {
		return errFormat
	}
	var err error
	if e.Time, err = p.clock.parse(head[open+1:]); err != nil {
		return err
	}
	request, rest, closed := cutQuoted(rest)
	if !closed {
		return errCutShort
	}
	status, rest := cutWord(rest)
	size, rest := cutWord(rest)
	if len(size) == 0 {
		return errCutShort
	}
	if e.Status, err = strconv.Atoi(string(status)); err != nil {
		return errFormat
	}
	if string(size) != "-" {
		if e.Bytes, err = strconv.ParseInt(string(size), 10, 64); err != nil || !plausibleSize(e.Bytes) {
			return errFormat
		}
	}
	if len(rest) == 0 {
		return errNoUserAgent
	}
	var agent []byte
	for range 2 { // the referer, then the agent
		if rest, found = bytes.CutPrefix(bytes.TrimLeft(rest, " \t"), []byte(`"`)); !found {
			return errFormat
		}
		if agent, rest, closed = cutQuoted(rest); !closed {
			return errCutShort
		}
	}
	if len(rest) > 0 && rest[0] != ' ' && rest[0] != '\t' {
		return errCutShort // and the next line was written onto its end
	}
	if !readRequestLine(unescape(request), e) {
		return errNoRequest
	}
	if string(agent) != "-" {
		e.UserAgent = unescape(agent)
	}
	readOrigin(head[:open], e)
	readTrailingFields(rest, e)
	return nil
}

// plausibleSize keeps sums of sizes far from overflow.
func plausibleSize(size int64) bool { return size >= 0 && size < 1<<42 }

func cutWord(text []byte) (word, rest []byte) {
	word, rest, _ = bytes.Cut(bytes.TrimLeft(text, " \t"), []byte(" "))
	return word, rest
}

// cutQuoted splits text, which follows an opening quote, at the closing one.
func cutQuoted(text []byte) (field, rest []byte, closed bool) {
	for from := 0; ; {
		i := bytes.IndexByte(text[from:], '"')
		if i < 0 {
			return nil, nil, false
		}
		field = text[:from+i]
		if backslashes := len(field) - len(bytes.TrimRight(field, `\`)); backslashes%2 == 0 {
			return field, text[from+i+1:], true
		}
		from += i + 1
	}
}

// unescape undoes nginx's \xHH and Apache's C-style escapes.
func unescape(field []byte) string {
	text := string(field)
	if !strings.Contains(text, `\`) {
		return text
	}
	plain := make([]byte, 0, len(text))
	for text != "" {
		if text[0] == '\\' {
			if r, multibyte, tail, err := strconv.UnquoteChar(text, '"'); err == nil {
				if multibyte {
					plain = append(plain, string(r)...)
				} else {
					plain = append(plain, byte(r))
				}
				text = tail
				continue
			}
		}
		plain, text = append(plain, text[0]), text[1:]
	}
	return string(plain)
}

func readRequestLine(request string, e *Entry) bool {
	method, target, _ := strings.Cut(request, " ")
	if i := strings.LastIndex(target, " HTTP/"); i >= 0 {
		if len(target)-i > len(" HTTP/1.1") {
			return false
		}
		target = target[:i]
	} else if !strings.HasPrefix(target, "/") {
		return false
	}
	e.Method, e.URI = method, target
	return method != "" && target != "" &&
		!strings.ContainsFunc(method, func(r rune) bool { return r <= ' ' || r > '~' })
}

// readOrigin reads what stands before the time. The ident field, in practice
// always "-", is the landmark: a virtual host or a syslog prefix may come before
// the client, and the user's name may hold spaces.
func readOrigin(head []byte, e *Entry) {
	before, user, found := bytes.Cut(head, []byte(" - "))
	if !found {
		before, user = cutWord(head)
		_, user = cutWord(user)
	}
	user = bytes.TrimSpace(user)
	e.Authorized = len(user) > 0 && string(user) != "-"

	before = bytes.TrimSpace(before)
	space := bytes.LastIndexByte(before, ' ')
	e.Client = parseAddress(string(before[space+1:]))
	if space <= 0 || bytes.ContainsAny(before[:space], " ,") {
		return
	}
	if first := string(before[:space]); e.Client.IsValid() || len(user) > 0 {
		e.Host = first
	} else { // identd gave a name, and the landmark was the user
		e.Client = parseAddress(first)
	}
}

// readTrailingFields picks "$http_x_forwarded_for" and $request_time out of the
// fields that nginx configs commonly add.
func readTrailingFields(rest []byte, e *Entry) {
	for first := true; ; first = false {
		if rest = bytes.TrimLeft(rest, " \t"); len(rest) == 0 {
			return
		}
		var field []byte
		if rest[0] == '"' {
			field, rest, _ = cutQuoted(rest[1:])
		} else {
			field, rest = cutWord(rest)
		}
		if name, value, named := bytes.Cut(field, []byte("=")); named {
			if string(name) != "rt" && string(name) != "request_time" {
				continue
			}
			field = bytes.Trim(value, `"`)
		}
		if dot := bytes.IndexByte(field, '.'); dot > 0 && dot == len(field)-len(".000") {
			if duration, ok := parseSeconds(string(field)); ok && !e.Timed {
				e.endedAfter(duration)
			}
		} else if first && len(field) > 1 {
			readForwarded(string(field), e)
		}
	}
}

// readForwarded believes the address that a proxy on the server's own network
// appended. A public peer's header could be anyone's word.
func readForwarded(hops string, e *Entry) {
	var nearest netip.Addr
	for hop := range strings.SplitSeq(hops, ",") {
		if nearest = parseAddress(strings.TrimSpace(hop)); nearest.IsValid() && nearest == e.Client {
			return // nginx's realip module has done the work
		}
	}
	switch {
	case !nearest.IsValid():
	case e.Client.IsPrivate() || e.Client.IsLoopback() || !e.Client.IsValid():
		e.Client = nearest
	default:
		e.Forwarded = true
	}
}
