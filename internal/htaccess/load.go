package htaccess

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

const (
	maxFileBytes   = 16 << 20
	maxTreeBytes   = 64 << 20
	maxDirectories = 500_000
)

// A source is one .htaccess, or a place where one may hide unread.
type source struct {
	name string
	dir  string // URL path
	text string
	err  error
}

// load returns sources with each directory before those below it.
func load(name, dir string) ([]source, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		text, err := readBounded(name)
		return []source{{name: name, dir: dir, text: text}}, err
	}
	w := &walker{}
	if err := w.walk(name, dir, []fs.FileInfo{info}); err != nil {
		return nil, err
	}
	if len(w.sources) == 0 {
		return nil, fmt.Errorf("there is no .htaccess in or below %s", name)
	}
	return w.sources, nil
}

type walker struct {
	sources            []source
	directories, bytes int
}

// walk follows symbolic links, as Apache does. ancestors ends with name's own entry.
func (w *walker) walk(name, dir string, ancestors []fs.FileInfo) error {
	w.directories++
	switch {
	case w.directories > maxDirectories:
		return fmt.Errorf("the tree has more than %d directories; convert it in parts", maxDirectories)
	case len(w.sources) >= maxLayers || w.bytes > maxTreeBytes:
		return fmt.Errorf("the tree has more than %d files or %d MiB to convert; convert it in parts", maxLayers, maxTreeBytes>>20)
	}
	entries, err := os.ReadDir(name)
	if err != nil {
		w.sources = append(w.sources, source{name: name, dir: dir, err: err})
		return nil //nolint:nilerr // reported with the rest, and the directory is closed
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".htaccess" }) {
		file := source{name: filepath.Join(name, ".htaccess"), dir: dir}
		file.text, file.err = readRegular(file.name)
		w.sources = append(w.sources, file)
		w.bytes += len(file.text)
	}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			continue
		}
		child, childDir := filepath.Join(name, entry.Name()), path.Join(dir, entry.Name())
		info, err := os.Stat(child)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && !info.IsDir():
			continue
		case err == nil && slices.ContainsFunc(ancestors, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			err = errors.New("this link leads back to a directory above it, so its files have endless URLs; remove it")
		}
		if err != nil {
			w.sources = append(w.sources, source{name: child, dir: childDir, err: err})
		} else if err := w.walk(child, childDir, append(ancestors, info)); err != nil {
			return err
		}
	}
	return nil
}

// readRegular reads a file that the user did not name, and so must not be a pipe or a device.
func readRegular(name string) (string, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() && name != os.DevNull {
		return "", fmt.Errorf("%s is not a regular file", name)
	}
	return readBounded(name)
}

func readBounded(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	return string(data), err
}
