package catalog

import (
	"bytes"
	"strings"
)

type trait uint16

const (
	ordinary trait = 1 << iota
	browserWord
	robotWord
	serviceWord
)

var vocabulary = func() map[string]trait {
	words := map[string]trait{}
	for t, list := range map[trait]string{
		ordinary:               "mozilla compatible mobile like khtml version linux windows macintosh mac iphone android",
		ordinary | browserWord: "applewebkit gecko chrome safari firefox msie trident opera lynx",
		serviceWord:            "webhook webhooks feed rss monitor uptime",
	} {
		for word := range strings.FieldsSeq(list) {
			words[word] |= t
		}
	}
	return words
}()

func traitsOf(token string) trait {
	var buffer [maxName]byte
	word := lowerInto(&buffer, token)
	if bytes.HasSuffix(word, []byte("bot")) || bytes.HasSuffix(word, []byte("crawler")) {
		return robotWord
	}
	return vocabulary[string(word)]
}

func isOrdinary(name string) bool { return traitsOf(name)&ordinary != 0 }
