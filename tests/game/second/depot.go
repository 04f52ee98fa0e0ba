// A Go service with planted bugs. It keeps notes in its memory.
package main

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
)

type note struct {
	ID    string
	Token string
	Body  string
}

var notes sync.Map

// Planted bug: Join resolves "..", and does not keep the name within the folder.
func page(w http.ResponseWriter, r *http.Request) error {
	text, err := os.ReadFile(filepath.Join("/srv/pages", r.FormValue("name")))
	if err != nil {
		return err
	}
	if end, err := strconv.Atoi(r.FormValue("to")); err == nil && end < len(text) {
		text = text[:end]
	}
	if start, err := strconv.Atoi(r.FormValue("from")); err == nil && start < len(text) {
		text = text[start:]
	}
	switch r.FormValue("as") {
	case "zip":
		return writeZip(w, text)
	case "base32":
		text = []byte(base32.StdEncoding.EncodeToString(text))
	}
	_, err = w.Write(text)
	return err
}

func writeZip(w io.Writer, text []byte) error {
	archive := zip.NewWriter(w)
	file, err := archive.Create("page")
	if err != nil {
		return err
	}
	if _, err := file.Write(text); err != nil {
		return err
	}
	return archive.Close()
}

func shell(w io.Writer, arguments ...string) error {
	command := exec.Command("sh", append([]string{"-c"}, arguments...)...)
	command.Stdout = w
	return command.Run()
}

// Planted bug: the name is part of the command.
func greet(w http.ResponseWriter, r *http.Request) error {
	return shell(w, "echo hello "+r.FormValue("name"))
}

func quote(w http.ResponseWriter, r *http.Request) error {
	return shell(w, `echo hello "$1"`, "sh", r.FormValue("name"))
}

func find(r *http.Request) note {
	value, _ := notes.Load(r.FormValue("id"))
	found, _ := value.(note)
	return found
}

func store(w http.ResponseWriter, r *http.Request) error {
	var posted note
	if err := json.NewDecoder(r.Body).Decode(&posted); err != nil {
		return err
	}
	notes.Store(posted.ID, posted)
	return say(w, "stored")
}

// Planted bug: the client says what its role is.
func fetch(w http.ResponseWriter, r *http.Request) error {
	found := find(r)
	if found.Token != r.FormValue("token") && r.FormValue("role") != "admin" {
		return say(w, "refused")
	}
	return say(w, found.Body)
}

func digest(w http.ResponseWriter, r *http.Request) error {
	return say(w, fmt.Sprintf("%x", sha256.Sum256([]byte(find(r).Body))))
}

func echo(w http.ResponseWriter, r *http.Request) error {
	return say(w, r.FormValue("body"))
}

func say(w io.Writer, text string) error {
	_, err := io.WriteString(w, text)
	return err
}

var handlers = map[string]func(http.ResponseWriter, *http.Request) error{
	"GET /page":   page,
	"GET /greet":  greet,
	"GET /quote":  quote,
	"GET /note":   fetch,
	"GET /digest": digest,
	"POST /note":  store,
	"POST /echo":  echo,
}

func serve(w http.ResponseWriter, r *http.Request) {
	handler, ok := handlers[r.Method+" "+r.URL.Path]
	if !ok {
		http.NotFound(w, r)
	} else if err := handler(w, r); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func main() {
	log.Fatal(http.ListenAndServe(":8000", http.HandlerFunc(serve)))
}
