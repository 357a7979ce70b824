package pathmatch

import "strings"

// IsResource reports whether path, without its query, names a style, script,
// image, font or other part of a page. An extension behind a script's name or
// in a path parameter does not count, since the script still runs.
func IsResource(path string) bool {
	const longest = len("webmanifest")
	dot := strings.LastIndexByte(path, '.')
	if dot < 0 || len(path)-dot-1 > longest {
		return false
	}
	var lower [longest]byte
	extension := lower[:copy(lower[:], path[dot+1:])]
	for i := range extension {
		extension[i] |= 0x20
	}
	switch string(extension) {
	case "css", "js", "mjs", "map", "wasm", "webmanifest",
		"png", "jpg", "jpeg", "gif", "webp", "avif", "jxl", "apng", "svg", "ico", "bmp",
		"woff", "woff2", "ttf", "otf", "eot",
		"mp4", "webm", "mp3", "ogg", "m4a", "m4s", "m3u8", "vtt":
		return !strings.Contains(path, ".php/") && strings.IndexByte(path, ';') < 0
	}
	return false
}
