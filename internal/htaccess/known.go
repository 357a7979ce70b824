package htaccess

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// accessDirectives are those that can refuse a request.
var accessDirectives = strings.Fields(`Order Allow Deny Satisfy Require AuthType AuthName AuthUserFile AuthGroupFile AuthMerging
	RewriteEngine RewriteOptions RewriteBase RewriteCond RewriteRule
	SetEnvIf SetEnvIfNoCase SetEnvIfExpr BrowserMatch BrowserMatchNoCase SSLRequireSSL SSLRequire SSLVerifyClient`)

// otherDirectives are valid in an .htaccess, and decide nothing about access.
var otherDirectives = strings.Fields(`AcceptPathInfo Action AddAlt AddAltByEncoding AddAltByType AddCharset
	AddDefaultCharset AddDescription AddEncoding AddHandler AddIcon AddIconByEncoding AddIconByType AddInputFilter
	AddLanguage AddOutputFilter AddOutputFilterByType AddType AuthBasicAuthoritative AuthBasicFake
	AuthBasicUseDigestAlgorithm AuthzSendForbiddenOnFailure CGIPassAuth CGIVar CharsetDefault CharsetOptions
	CharsetSourceEnc CheckBasenameMatch CheckCaseOnly CheckSpelling ContentDigest DefaultIcon DefaultLanguage DefaultType
	DirectoryCheckHandler DirectoryIndex DirectoryIndexRedirect DirectorySlash EnableMMAP EnableSendfile ErrorDocument
	ExpiresActive ExpiresByType ExpiresDefault FallbackResource FileETag FilterChain FilterDeclare FilterProtocol
	FilterProvider FilterTrace ForceLanguagePriority ForceType Header HeaderName IndexHeadInsert IndexIgnore
	IndexIgnoreReset IndexOptions IndexOrderDefault IndexStyleSheet LanguagePriority LimitRequestBody
	LimitXMLRequestBody LogIOTrackTTFB MultiviewsMatch Options PassEnv QualifyRedirectURL ReadmeName Redirect
	RedirectMatch RedirectPermanent RedirectRelative RedirectTemp RemoveCharset RemoveEncoding RemoveHandler
	RemoveInputFilter RemoveLanguage RemoveOutputFilter RemoveType RequestHeader RLimitCPU RLimitMEM RLimitNPROC
	ServerSignature SetEnv SetHandler SetInputFilter SetOutputFilter SSLCipherSuite SSLOptions SSLRenegBufferSize
	SSLUserName SSLVerifyDepth Substitute SubstituteInheritBefore SubstituteMaxLineLength UnsetEnv XBitHack`)

// optionalFamily matches directives of modules that many servers add. The
// authentication ones among them act only through a Require, which is judged on its own.
var optionalFamily = regexp.MustCompile(`^(php_(value|flag)$|suphp_|fcgi|modpagespeed|passenger|xsendfile|cache|cookie|h2|ssi|imap|meta|session|` +
	`anonymous|auth(ldap|digest|form|dbm|ncache)|authzdbm)`)

var knownDirectives = func() map[string]bool {
	known := map[string]bool{}
	for _, name := range slices.Concat(accessDirectives, otherDirectives) {
		known[strings.ToLower(name)] = true
	}
	return known
}()

var optionSyntax = regexp.MustCompile(`(?i)^([+-]?)(all|none|indexes|includes|includesnoexec|followsymlinks|symlinksifownermatch|execcgi|multiviews|runscripts)$`)

func checkOptions(words []string) error {
	signed := 0
	for _, word := range words {
		m := optionSyntax.FindStringSubmatch(word)
		if m == nil {
			return fmt.Errorf("%s is not one of the Options", quote(word))
		}
		signed += len(m[1])
	}
	// A leading All or None may be adjusted by signed options.
	if signed > 0 && signed < len(words) && !strings.EqualFold(words[0], "all") && !strings.EqualFold(words[0], "none") {
		return errors.New("either all Options start with + or -, or none does")
	}
	return nil
}

// loadedModules are those that <IfModule> finds: a stock Apache 2.4 as hosts run it.
var loadedModules = strings.Fields(`access_compat alias auth_basic authn_core authn_file authz_core authz_groupfile
	authz_host authz_user autoindex deflate dir env expires filter headers log_config mime negotiation remoteip rewrite
	setenvif so ssl unixd version`)

func moduleLoaded(name string) bool {
	return name == "core.c" || name == "core_module" || slices.ContainsFunc(loadedModules, func(module string) bool {
		return name == "mod_"+module+".c" || name == module+"_module"
	})
}

// apacheVersion is what <IfVersion> compares with.
var apacheVersion = []int{2, 4, 72}

var versionSyntax = regexp.MustCompile(`^\d+(\.\d+){0,2}$`)

func versionMatches(at position, words []string) (bool, error) {
	if len(words) == 1 {
		words = []string{"=", words[0]}
	}
	if len(words) != 2 {
		return false, errors.New("<IfVersion> takes a comparison and a version")
	}
	operator, negate := strings.CutPrefix(words[0], "!")
	wanted := words[1]
	if slashed := len(wanted) > 1 && wanted[0] == '/' && strings.HasSuffix(wanted, "/"); slashed || operator == "~" {
		re, err := parseRegex(at, strings.Trim(wanted, "/"), false)
		if err != nil {
			return false, err
		}
		version := fmt.Sprintf("%d.%d.%d", apacheVersion[0], apacheVersion[1], apacheVersion[2])
		return constant(version)(re).is(always) != negate, nil
	}
	if !versionSyntax.MatchString(wanted) || !slices.Contains([]string{"=", "==", "<", "<=", ">", ">="}, operator) {
		return false, fmt.Errorf("%s is not a comparison with a version", quote(strings.Join(words, " ")))
	}
	numbers := make([]int, len(apacheVersion))
	for i, part := range strings.Split(wanted, ".") {
		numbers[i], _ = strconv.Atoi(part)
	}
	relation := []string{"<", "=", ">"}[slices.Compare(apacheVersion, numbers)+1]
	return strings.Contains(operator, relation) != negate, nil
}

var (
	restricting = regexp.MustCompile(`(?i)^(order|allow|deny|require|sslrequire\w*|sec(rule|filter)\w*|dos\w+) |^sslrequiressl$|` +
		`^rewriterule .*[\[,](f|forbidden|g|gone|r=4\d\d)[,\]]|^redirect(match)? +(4\d\d|gone)`)
	scriptsOff = regexp.MustCompile(`(?i)^(php_flag\s+engine\s+(off|0)|options\s.*-execcgi|sethandler\s+(none|default-handler|drupal_security)|` +
		`(removehandler|removetype|addtype\s+text/plain|addhandler\s+(cgi-script|default-handler|txt))\s.*php)`)
)
