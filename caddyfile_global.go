package caddyrobots

import (
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// parseGlobalOption reads:
//
//	robots {
//		resolvers <address...>
//		builtin_ranges on|off
//		budget <n>/<period>
//		redis <url> {
//			prefix <text>
//		}
//		bot <name> {
//			category <category>
//			match <product token...>
//			verify_dns <domain...>
//			verify_ranges <url or address...>
//		}
//	}
func parseGlobalOption(d *caddyfile.Dispenser, existing any) (any, error) {
	d.Next()
	if existing != nil {
		return nil, d.Err("the robots global option is given twice: join the two blocks")
	}
	if d.NextArg() {
		return nil, d.Err("the robots global option takes only a block")
	}
	app := new(App)
	err := parseBlock(d, map[string]option{
		"resolvers":      wordList(&app.Resolvers, "<address...>", parses(serverAddress)),
		"builtin_ranges": toggle(&app.BuiltinRanges, 1),
		"budget":         single(&app.Budget, "<n>/<period>", parses(parseQuota)),
		"redis": {usage: "<url>", min: 1, max: 1, once: true, hasBlock: true, set: func(args []string) error {
			app.Redis = &Redis{URL: args[0]}
			err := parseInnerBlock(d, map[string]option{"prefix": single(&app.Redis.Prefix, "<text>", checkPublished)})
			if err == nil && !strings.Contains(args[0], "{") {
				_, err = app.Redis.options()
			}
			return err
		}},
		"bot": {usage: "<name> { ... }", min: 1, max: 1, hasBlock: true, set: func(args []string) error {
			bot, err := parseBot(d, args[0])
			app.Bots = append(app.Bots, bot)
			return err
		}},
	})
	return httpcaddyfile.App{Name: appName, Value: caddyconfig.JSON(app, nil)}, err
}

func parseBot(d *caddyfile.Dispenser, name string) (Bot, error) {
	bot := Bot{Name: name}
	checkSoFar := func(text string) error {
		if strings.Contains(text, "{") {
			return nil
		}
		_, err := bot.entry()
		return err
	}
	err := parseInnerBlock(d, map[string]option{
		"category":      single(&bot.Category, "<category>", checkSoFar),
		"match":         spacedList(&bot.Match, "<product token...>", checkPublished),
		"verify_dns":    wordList(&bot.VerifyDNS, "<domain...>", checkSoFar),
		"verify_ranges": spacedList(&bot.VerifyRanges, "<url or address...>", checkSoFar),
	})
	if err == nil && !strings.Contains(strings.Join(bot.VerifyRanges, ""), "{") {
		_, err = extendCatalog([]Bot{bot})
	}
	return bot, err
}
