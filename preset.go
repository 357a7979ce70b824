package caddyrobots

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"go.uber.org/zap"

	"github.com/caddyrobots/caddy-robots/internal/suggest"
)

// presetFiles hold the inside of a robots block for each engine.
//
//go:embed presets/*.caddyfile
var presetFiles embed.FS

// adminsPlaceholder stands, in a preset's file, for the addresses that the user allows.
const adminsPlaceholder = "{admins}"

// Preset adds a site engine's crawl rules, form limits, private files and admin guard.
type Preset struct {
	// The engine, such as "wordpress".
	Engine string `json:"engine"`

	// The path under which it is installed. Default: the root.
	Base string `json:"base,omitempty"`

	// The addresses that may reach the admin area. Without any, it is not guarded.
	Allow []string `json:"allow,omitempty"`

	// Patterns and paths of the preset to leave out, as "caddy robots preset" prints them.
	Without []string `json:"without,omitempty"`
}

func presetOption(d *caddyfile.Dispenser, presets *[]Preset) option {
	return option{usage: "<engine> [base path]", min: 1, max: 2, hasBlock: true, set: func(args []string) error {
		p := Preset{Engine: strings.ToLower(args[0]), Base: first(args[1:])}
		err := parseInnerBlock(d, map[string]option{
			"allow":   addressList(&p.Allow),
			"without": list(&p.Without, "<pattern or path...>", checkPublished),
		})
		if *presets = append(*presets, p); err == nil {
			_, err = p.expand()
		}
		return err
	}}
}

func presetEngines() (engines []string) {
	files, _ := fs.ReadDir(presetFiles, "presets") // embedded
	for _, file := range files {
		engines = append(engines, strings.TrimSuffix(file.Name(), ".caddyfile"))
	}
	return engines
}

// expand returns the options that the preset stands for.
func (p *Preset) expand() (*Handler, error) {
	text, err := presetFiles.ReadFile("presets/" + p.Engine + ".caddyfile")
	if err != nil {
		return nil, fmt.Errorf("unknown engine %q: %s", p.Engine, suggest.Hint(p.Engine, presetEngines()))
	}
	tokens, err := caddyfile.Tokenize([]byte("robots {\n"+string(text)+"\n}"), p.Engine)
	if err != nil {
		return nil, err
	}
	h, err := parseHandler(httpcaddyfile.Helper{Dispenser: caddyfile.NewDispenser(tokens)})
	if err != nil {
		return nil, err
	}
	h.Protect = slices.DeleteFunc(h.Protect, func(g *Guard) bool {
		isAdmin := slices.Contains(g.Allow, adminsPlaceholder)
		if isAdmin {
			g.Allow = p.Allow
		}
		return isAdmin && len(p.Allow) == 0
	})
	return h, nil
}

// applyPresets adds each preset's options to the handler's own.
func (h *Handler) applyPresets() error {
	for _, p := range h.Presets {
		more, err := p.expand()
		if err != nil {
			return fmt.Errorf("preset: %w", err)
		}
		if len(p.Allow) == 0 {
			h.app.logger.Warn("the preset has no allow list, so the admin area is not guarded", zap.String("engine", p.Engine))
		}
		h.Rules = more.Rules.add(h.Rules)
		h.Protect, h.Exempt = append(h.Protect, more.Protect...), append(h.Exempt, more.Exempt...)
		h.LimitPosts = append(h.LimitPosts, more.LimitPosts...)
	}
	return nil
}
