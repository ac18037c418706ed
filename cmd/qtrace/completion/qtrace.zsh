#compdef qtrace
# zsh completion for qtrace. The program itself says what may come next.
_qtrace() {
	local -a answer choices
	answer=("${(@f)$(${~words[1]} completion --next -- "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
	local kind=${answer[1]%% *} kept=${answer[1]#* }
	if [[ $kind == command ]]; then
		shift $((kept + 1)) words
		((CURRENT -= kept + 1))
		_normal
		return
	fi
	compset -p $#kept
	case $kind in
	words)
		choices=("${(@)${(@)answer[2,-1]//:/\\:}/$'\t'/:}")
		_describe qtrace choices
		;;
	files) _files ;;
	folders) _files -/ ;;
	users) _users ;;
	esac
}

if [[ $funcstack[1] == _qtrace ]]; then
	_qtrace "$@"
else
	compdef _qtrace qtrace
fi
