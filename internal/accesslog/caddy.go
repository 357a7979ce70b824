package accesslog

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/go-faster/jx"
)

var errJSON = errors.New("the JSON is damaged or cut short")

// caddyLine collects the fields of one JSON entry. Its slices point into the line.
type caddyLine struct {
	entry *Entry
	clock *clock

	timeErr           error
	peer, client      []byte
	duration          []byte
	fetchDest, accept []byte
	isPage            bool
	forwarding        bool
	hasStatus         bool
	fromOtherLog      bool
	requestStarted    bool
}

// parseCaddy reads a JSON entry. The prefix is what stood before it: the time
// and logger of Caddy's console format, or the label of journald or Docker.
func (p *parser) parseCaddy(prefix, object []byte, e *Entry) error {
	line := caddyLine{entry: e, clock: &p.clock, timeErr: errNoTime}
	p.json.ResetBytes(object)
	if err := p.json.ObjBytes(line.readField); err != nil || p.json.Next() != jx.Invalid {
		return errJSON
	}
	if stamp, labels, console := bytes.Cut(prefix, []byte("\t")); console && line.timeErr != nil {
		e.Time, line.timeErr = p.clock.parse(stamp)
		line.fromOtherLog = !bytes.Contains(labels, []byte("\t"+accessLogger))
	}
	switch {
	case line.fromOtherLog:
		return errNoRequest
	case e.URI == "" || !line.hasStatus:
		if line.timeErr == nil && !line.requestStarted && !line.hasStatus {
			return errNoRequest
		}
		return errors.New("JSON without Caddy's request.uri and status")
	case line.timeErr != nil:
		return line.timeErr
	case !plausibleSize(e.Bytes):
		return errJSON
	}

	if len(line.client) == 0 {
		line.client = line.peer
	}
	e.Client = parseAddress(string(line.client))
	e.Forwarded = line.forwarding && bytes.Equal(line.client, line.peer)
	if !line.isPage {
		e.FetchDest, e.Accept = string(line.fetchDest), string(line.accept)
	}
	if !bytes.HasSuffix(line.duration, []byte("s")) { // as in "1m30s" and "12.5µs"
		p.durations.set(e, string(line.duration))
	} else if duration, err := time.ParseDuration(string(line.duration)); err == nil && duration >= 0 && duration <= maxDuration {
		e.endedAfter(duration)
	}
	return nil
}

const accessLogger = "http.log.access"

func (l *caddyLine) readField(d *jx.Decoder, key []byte) (err error) {
	e := l.entry
	var text []byte
	switch string(key) {
	case "ts":
		if text, err = scalar(d); err == nil {
			e.Time, l.timeErr = l.clock.parse(text)
		}
	case "logger":
		// Error and proxy logs repeat the request; counting them would count it twice.
		text, err = scalar(d)
		l.fromOtherLog = l.fromOtherLog || !bytes.HasPrefix(text, []byte(accessLogger))
	case "err_id":
		l.fromOtherLog = true
		err = d.Skip()
	case "request":
		l.requestStarted = true
		err = d.ObjBytes(l.readRequestField)
	case "duration":
		l.duration, err = scalar(d)
	case "size":
		e.Bytes, err = wholeNumber(d)
	case "status":
		l.hasStatus = true
		var status int64
		status, err = wholeNumber(d)
		e.Status = int(status)
	case "resp_headers":
		err = d.ObjBytes(l.readResponseHeader)
	case "robots_bot":
		l.recorded().Bot, err = d.Str()
	case "robots_category":
		l.recorded().Category, err = d.Str()
	case "robots_identity":
		l.recorded().Identity, err = d.Str()
	case "robots_action":
		l.recorded().Action, err = d.Str()
	case "robots_rule":
		l.recorded().Rule, err = d.Str()
	case "robots_mode":
		text, err = scalar(d)
		l.recorded().Observed = string(text) == "observe"
	case "level", "msg":
		err = d.Skip()
	default:
		if l.timeErr == nil || l.requestStarted {
			return d.Skip()
		}
		// time_key renames "ts", but the time still comes before the request.
		if text, err = scalar(d); err == nil {
			if t, err := l.clock.parse(text); err == nil {
				e.Time, l.timeErr = t, nil
			}
		}
	}
	return err
}

func (l *caddyLine) recorded() *Recorded {
	if l.entry.Recorded == nil {
		l.entry.Recorded = new(Recorded)
	}
	return l.entry.Recorded
}

func (l *caddyLine) readRequestField(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "remote_ip", "remote_addr": // the latter before Caddy 2.5
		l.peer, err = scalar(d)
	case "client_ip":
		l.client, err = scalar(d)
	case "method":
		l.entry.Method, err = d.Str()
	case "host":
		l.entry.Host, err = d.Str()
	case "uri":
		l.entry.URI, err = d.Str()
	case "headers":
		err = d.ObjBytes(l.readHeader)
	default:
		err = d.Skip()
	}
	return err
}

func (l *caddyLine) readHeader(d *jx.Decoder, name []byte) (err error) {
	switch string(name) {
	case "User-Agent":
		agent, err := firstValue(d)
		l.entry.UserAgent = string(agent)
		return err
	case "Sec-Fetch-Dest":
		l.fetchDest, err = firstValue(d)
		return err
	case "Accept":
		l.accept, err = firstValue(d)
		return err
	case "Authorization":
		l.entry.Authorized = true
	case "X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip", "True-Client-Ip", "Fastly-Client-Ip":
		l.forwarding = true
	}
	return d.Skip()
}

func (l *caddyLine) readResponseHeader(d *jx.Decoder, name []byte) error {
	if string(name) != "Content-Type" {
		return d.Skip()
	}
	value, err := firstValue(d)
	l.isPage = bytes.HasPrefix(value, []byte("text/html"))
	return err
}

// firstValue reads a header's list of values, or what a log filter put in its place.
func firstValue(d *jx.Decoder) (value []byte, err error) {
	if d.Next() != jx.Array {
		return scalar(d)
	}
	first := true
	err = d.Arr(func(d *jx.Decoder) (err error) {
		if !first {
			return d.Skip()
		}
		first = false
		value, err = scalar(d)
		return err
	})
	return value, err
}

// wholeNumber also takes 200.0 and "200", which log shippers make of 200.
func wholeNumber(d *jx.Decoder) (int64, error) {
	text, err := scalar(d)
	if err != nil || len(text) == 0 {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSuffix(string(text), ".0"), 10, 64)
}

// scalar returns a string's content, nothing for null, or any other value as it is written.
func scalar(d *jx.Decoder) ([]byte, error) {
	switch d.Next() {
	case jx.String:
		return d.StrBytes()
	case jx.Null:
		return nil, d.Null()
	}
	raw, err := d.Raw()
	return bytes.TrimSpace(raw), err
}
